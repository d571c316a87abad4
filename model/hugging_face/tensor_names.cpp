#include "model/hugging_face/tensor_names.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace lathe {
namespace {

// A layer's name here, in GPT-2 and in the other families; empty where there is none.
struct LayerName {
  std::string_view ours, gpt2, others;
};

constexpr std::array kLayerNames = {
    LayerName{"embedding", "wte", "embed_tokens"},
    LayerName{"positions", "wpe", ""},
    LayerName{"final_norm", "ln_f", "norm"},
    LayerName{"attention_norm", "ln_1", "input_layernorm"},
    LayerName{"attention.query", "attn.c_attn", "self_attn.q_proj"},
    LayerName{"attention.key", "attn.c_attn", "self_attn.k_proj"},
    LayerName{"attention.value", "attn.c_attn", "self_attn.v_proj"},
    LayerName{"attention.out", "attn.c_proj", "self_attn.o_proj"},
    LayerName{"attention.query_norm", "", "self_attn.q_norm"},
    LayerName{"attention.key_norm", "", "self_attn.k_norm"},
    LayerName{"mlp_norm", "ln_2", "post_attention_layernorm"},
    LayerName{"mlp.gate", "", "mlp.gate_proj"},
    LayerName{"mlp.up", "mlp.c_fc", "mlp.up_proj"},
    LayerName{"mlp.down", "mlp.c_proj", "mlp.down_proj"},
};

class Mapping {
 public:
  Mapping(const Registry& registry, const HfNaming& naming, FunctionRef<void(const HfTensor&)> visit)
      : params_(registry.params()), naming_(naming), is_gpt2_(naming.family == HfFamily::gpt2), visit_(visit) {}

  void visit_param(int index) const {
    const ParamInfo& param = params_[index];
    if (param.role == Role::head) return visit_(whole(kHfHead, index));

    // "blocks.3.attention.query.weight" has the block "blocks.3.", the layer "attention.query" and the kind ".weight".
    const std::string& name = param.name;
    const size_t layer_begin = name.starts_with(kBlocks) ? name.find('.', kBlocks.size()) + 1 : 0;
    const size_t kind_begin = name.rfind('.');
    const std::string layer = name.substr(layer_begin, kind_begin - layer_begin);
    const std::string kind = name.substr(kind_begin);
    std::string scope = naming_.has_prefix ? hf_prefix(naming_.family) : "";
    if (layer_begin > 0)
      scope += (is_gpt2_ ? "h." : "layers.") + name.substr(kBlocks.size(), layer_begin - kBlocks.size());

    if (has_experts(naming_.family) && kind == ".weight") {
      const bool is_sparse_block = naming_.family == HfFamily::mixtral && !naming_.renames_mixtral;
      const std::string moe = scope + (is_sparse_block ? "block_sparse_moe." : "mlp.");
      if (layer == "moe.router") return visit_(whole(moe + "gate.weight", index));
      if (layer.starts_with(kExperts)) return visit_experts(moe + "experts.", layer.substr(kExperts.size()), index);
    }
    const auto* row = std::ranges::find(kLayerNames, layer, &LayerName::ours);
    const std::string_view theirs = row == kLayerNames.end() ? "" : (is_gpt2_ ? row->gpt2 : row->others);
    if (theirs.empty()) throw HfMismatch("{} has no tensor for the parameter {}", name_of(naming_.family), name);

    HfTensor tensor = whole(scope.append(theirs) + kind, index);
    tensor.is_transposed = is_gpt2_ && layer_begin > 0 && param.is_matrix();
    if (theirs == "attn.c_attn") {
      if (layer != "attention.query") return;
      for (const char* other : {"key", "value"}) {
        const int part = sibling(index, "query", other);
        tensor.shape[0] += params_[part].shape[0];
        tensor.ranges.push_back({part, 0, params_[part].numel()});
      }
    }
    visit_(tensor);
  }

 private:
  static constexpr std::string_view kBlocks = "blocks.";
  static constexpr std::string_view kExperts = "moe.experts.";

  HfTensor whole(const std::string& name, int index) const {
    return {name, params_[index].shape, false, {{index, 0, params_[index].numel()}}};
  }

  // The parameter whose name has `other` where this one's has `word`.
  int sibling(int index, const std::string& word, const std::string& other) const {
    std::string name = params_[index].name;
    name.replace(name.rfind(word), word.size(), other);
    return static_cast<int>(std::ranges::find(params_, name, &ParamInfo::name) - params_.begin());
  }

  // `projection` is gate, up or down. The parameter is [E, out, in].
  void visit_experts(const std::string& scope, const std::string& projection, int index) const {
    const ParamInfo& param = params_[index];
    const int64_t size = param.unit_size();
    if (!naming_.fuses_experts) {
      std::string theirs = projection + "_proj";
      if (naming_.family == HfFamily::mixtral)
        theirs = projection == "gate" ? "w1" : (projection == "up" ? "w3" : "w2");
      for (int64_t e = 0; e < param.units(); ++e) {
        visit_({fmt::format("{}{}.{}.weight", scope, e, theirs),
                {param.rows(), param.cols()},
                false,
                {{index, e * size, size}}});
      }
    } else if (projection == "down") {
      visit_(whole(scope + "down_proj", index));
    } else if (projection == "gate") {
      const int up = sibling(index, "gate", "up");
      HfTensor tensor{scope + "gate_up_proj", param.shape.with(1, 2 * param.rows()), false, {}};
      for (int64_t e = 0; e < param.units(); ++e) {
        tensor.ranges.insert(tensor.ranges.end(), {{index, e * size, size}, {up, e * size, size}});
      }
      visit_(tensor);
    }
  }

  const std::vector<ParamInfo>& params_;
  HfNaming naming_;
  bool is_gpt2_;
  FunctionRef<void(const HfTensor&)> visit_;
};

}  // namespace

std::string hf_prefix(HfFamily family) { return family == HfFamily::gpt2 ? "transformer." : "model."; }

void for_each_hf_tensor(const Registry& registry, const HfNaming& naming, FunctionRef<void(const HfTensor&)> visit) {
  const Mapping mapping(registry, naming, visit);
  for (int index = 0; index < std::ssize(registry.params()); ++index) mapping.visit_param(index);
}

bool is_hf_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name.ends_with("rotary_emb.inv_freq");
}

}  // namespace lathe
