#include "model/hugging_face/tensor_names.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string_view>

namespace lathe {
namespace {

using enum HfFamily;

// A layer's name here and there. Layers with the same name there are one tensor, in the order of the registry.
struct LayerName {
  std::string_view ours, theirs;
  std::optional<HfFamily> family{};  // absent for Llama's names, which hold where a family has none of its own
};

constexpr LayerName kLayerNames[] = {
    {"embedding", "wte", gpt2},
    {"positions", "wpe", gpt2},
    {"final_norm", "ln_f", gpt2},
    {"attention_norm", "ln_1", gpt2},
    {"attention.query", "attn.c_attn", gpt2},
    {"attention.key", "attn.c_attn", gpt2},
    {"attention.value", "attn.c_attn", gpt2},
    {"attention.out", "attn.c_proj", gpt2},
    {"mlp_norm", "ln_2", gpt2},
    {"mlp.up", "mlp.c_fc", gpt2},
    {"mlp.down", "mlp.c_proj", gpt2},

    {"embedding", "embed_in", gpt_neox},
    {"final_norm", "final_layer_norm", gpt_neox},
    {"attention.query", "attention.query_key_value", gpt_neox},
    {"attention.key", "attention.query_key_value", gpt_neox},
    {"attention.value", "attention.query_key_value", gpt_neox},
    {"attention.out", "attention.dense", gpt_neox},
    {"mlp.up", "mlp.dense_h_to_4h", gpt_neox},
    {"mlp.down", "mlp.dense_4h_to_h", gpt_neox},

    {"attention_out_norm", "post_attention_layernorm", olmo2},
    {"mlp_norm", "pre_feedforward_layernorm", olmo2},  // which it lacks; Llama's name is taken
    {"attention_out_norm", "post_attention_layernorm", gemma3},
    {"mlp_norm", "pre_feedforward_layernorm", gemma3},

    {"attention.query_down", "self_attn.q_a_proj", deepseek_v3},
    {"attention.query_down_norm", "self_attn.q_a_layernorm", deepseek_v3},
    {"attention.kv_down", "self_attn.kv_a_proj_with_mqa", deepseek_v3},
    {"attention.key_rope", "self_attn.kv_a_proj_with_mqa", deepseek_v3},
    {"attention.kv_down_norm", "self_attn.kv_a_layernorm", deepseek_v3},
    {"attention.key", "self_attn.kv_b_proj", deepseek_v3},
    {"attention.value", "self_attn.kv_b_proj", deepseek_v3},

    {"moe.experts.gate", "mlp.experts.w1", mixtral},
    {"moe.experts.up", "mlp.experts.w3", mixtral},
    {"moe.experts.down", "mlp.experts.w2", mixtral},

    {"moe.router", "mlp.router", llama4},
    {"moe.shared.gate", "mlp.shared_expert.gate_proj", llama4},
    {"moe.shared.up", "mlp.shared_expert.up_proj", llama4},
    {"moe.shared.down", "mlp.shared_expert.down_proj", llama4},

    {"embedding", "embed_tokens"},
    {"final_norm", "norm"},
    {"attention_norm", "input_layernorm"},
    {"attention.query", "self_attn.q_proj"},
    {"attention.key", "self_attn.k_proj"},
    {"attention.value", "self_attn.v_proj"},
    {"attention.out", "self_attn.o_proj"},
    {"attention.query_norm", "self_attn.q_norm"},
    {"attention.key_norm", "self_attn.k_norm"},
    {"mlp_norm", "post_attention_layernorm"},
    {"mlp_out_norm", "post_feedforward_layernorm"},
    {"mlp.gate", "mlp.gate_proj"},
    {"mlp.up", "mlp.up_proj"},
    {"mlp.down", "mlp.down_proj"},
    {"moe.router", "mlp.gate"},
    {"moe.experts.gate", "mlp.experts.gate_proj"},
    {"moe.experts.up", "mlp.experts.up_proj"},
    {"moe.experts.down", "mlp.experts.down_proj"},
    {"moe.shared.gate", "mlp.shared_experts.gate_proj"},
    {"moe.shared.up", "mlp.shared_experts.up_proj"},
    {"moe.shared.down", "mlp.shared_experts.down_proj"},
    {"mtp.embedding_norm", "enorm"},
    {"mtp.hidden_norm", "hnorm"},
    {"mtp.projection", "eh_proj"},
    {"mtp.final_norm", "shared_head.norm"},
};

// "blocks.3.attention.query.weight" has the block "blocks.3.", the layer "attention.query" and the kind ".weight".
struct ParsedName {
  std::string block, layer, kind;
  std::string scope;  // what comes before the layer there, such as "model.layers.3."
};

class Mapping {
 public:
  Mapping(const Registry& registry, const HfNaming& naming, FunctionRef<void(const HfTensor&)> visit)
      : params_(registry.params()), naming_(naming), visit_(visit) {
    for (int index = 0; index < std::ssize(params_); ++index) indices_[params_[index].name] = index;
    while (find(fmt::format("blocks.{}.attention.out.weight", layers_)) != nullptr) ++layers_;
  }

  void visit_all() const {
    std::vector<std::string> names;
    std::map<std::string, std::vector<int>> members;
    for (int index = 0; index < std::ssize(params_); ++index) {
      const std::string name = their_name(params_[index]);
      if (members[name].empty()) names.push_back(name);
      members[name].push_back(index);
    }
    for (const std::string& name : names) {
      const int first = members[name][0];
      const ParsedName ours = parse(params_[first].name);
      if (params_[first].batch_dims > 0 && !naming_.fuses_experts) {
        visit_each_expert(name, first);
      } else {
        visit_(joined(name, members[name], ours));
      }
      if (ours.layer == "moe.router" && routes_like_deepseek(naming_.family)) visit_beside_router(ours, first);
      if (ours.layer == "mtp.projection") visit_copies(ours.scope);
    }
  }

 private:
  const ParamInfo* find(const std::string& name) const {
    const auto found = indices_.find(name);
    return found == indices_.end() ? nullptr : &params_[found->second];
  }

  // Multi-token layers are stored as further layers.
  ParsedName parse(const std::string& name) const {
    const size_t kind = name.rfind('.');
    const bool is_mtp = name.starts_with("mtp.");
    if (!is_mtp && !name.starts_with("blocks.")) return {"", name.substr(0, kind), name.substr(kind), naming_.prefix};

    const size_t number = name.find('.') + 1;
    size_t begin = name.find('.', number) + 1;
    const bool is_around_block = is_mtp && !name.substr(begin).starts_with("block.");
    if (is_mtp && !is_around_block) begin = name.find('.', begin) + 1;
    std::string layer = (is_around_block ? "mtp." : "") + name.substr(begin, kind - begin);
    if (layer.starts_with("moe.shared.")) layer = "moe.shared" + layer.substr(layer.rfind('.'));
    return {name.substr(0, begin), layer, name.substr(kind),
            fmt::format("{}{}.{}.", naming_.prefix, naming_.family == gpt2 ? "h" : "layers",
                        std::stoll(name.substr(number)) + (is_mtp ? layers_ : 0))};
  }

  std::string their_name(const ParamInfo& param) const {
    if (param.role == Role::head) return naming_.head;
    const ParsedName ours = parse(param.name);
    const auto* row = std::ranges::find_if(kLayerNames, [&](const LayerName& each) {
      return each.ours == ours.layer && each.family.value_or(naming_.family) == naming_.family;
    });
    if (row == std::end(kLayerNames)) {
      throw HfMismatch("{} has no tensor for the parameter {}", name_of(naming_.family), param.name);
    }
    std::string theirs = std::string(row->theirs) + ours.kind;
    if (ours.layer == "attention.query" && find(ours.block + "attention.query_down.weight") != nullptr) {
      theirs = "self_attn.q_b_proj.weight";
    }
    if (param.batch_dims > 0 && naming_.fuses_experts) {
      theirs = ours.layer.ends_with("down") ? "mlp.experts.down_proj" : "mlp.experts.gate_up_proj";
    }
    if (theirs.starts_with("mlp.")) theirs.replace(0, 3, mlp_name());
    return ours.scope + theirs;
  }

  const char* mlp_name() const {
    if (naming_.family == llama4) return "feed_forward";
    return naming_.family == mixtral && !naming_.renames_mixtral ? "block_sparse_moe" : "mlp";
  }

  // ModelConfig::logit_scale() goes into the final norm, since the head may be tied, and branch_scale() into each
  // branch's last layer. Multi-token layers norm the final norm's output again, and their eps would not scale with it,
  // so they prefer the head. Gemma's embedding_scale is sqrt(base_dim) here and sqrt(dim) there, so its embedding takes
  // 1 / sqrt(w). A tied head then has that part of the logits' factor.
  float folded_scale(const ParamInfo& param, const ParsedName& ours) const {
    if (naming_.family == gemma3 &&
        (param.role == Role::embedding || (ours.layer == "final_norm" && find("head.weight") == nullptr))) {
      return static_cast<float>(1 / std::sqrt(param.growth.width));
    }
    const bool prefers_head = find("mtp.0.projection.weight") != nullptr && find("head.weight") != nullptr;
    if (prefers_head ? param.role == Role::head : ours.layer.ends_with("final_norm")) {
      return static_cast<float>(1 / param.growth.width);
    }
    const bool is_last = find(ours.block + "mlp_out_norm.weight") != nullptr
                             ? ours.layer.ends_with("_out_norm")
                             : ours.layer == "attention.out" || ours.layer.ends_with(".down");
    return is_last ? static_cast<float>(1 / param.growth.depth) : 1;
  }

  HfHeadOrder order_of(const ParsedName& ours) const {
    const bool is_latent = naming_.family == deepseek_v3;
    const bool rotates =
        ours.layer == "attention.query" || ours.layer == (is_latent ? "attention.key_rope" : "attention.key");
    if (!rotates || (!is_latent && naming_.family != llama4)) return {};
    const ParamInfo* weight = find(ours.block + ours.layer + ".weight");
    const ParamInfo* shared_key = find(ours.block + "attention.key_rope.weight");
    const int64_t rows = weight->rows() / weight->heads;
    return {rows, shared_key != nullptr ? shared_key->rows() : rows / 2 * 2, naming_.interleaves};
  }

  HfPart whole(int index) const {
    const ParamInfo& param = params_[index];
    const ParsedName ours = parse(param.name);
    const float offset = param.role == Role::norm ? 1 - param.init.mean : 0;  // a gain starts at 1
    return {index, 0, param.numel(), order_of(ours), folded_scale(param, ours), offset};
  }

  // Parameters are stacked by rows, or by the rows of each head or expert. Shared experts' `down` lie side by side.
  HfTensor joined(const std::string& name, const std::vector<int>& members, const ParsedName& ours) const {
    const ParamInfo& first = params_[members[0]];
    const int axis = ours.layer == "moe.shared.down" ? 1 : first.batch_dims;
    HfTensor tensor{.name = name, .shape = first.shape.with(axis, 0)};
    for (const int index : members) {
      tensor.shape[axis] += params_[index].shape[axis];
      tensor.parts.push_back(whole(index));
    }
    tensor.is_transposed = naming_.family == gpt2 ? !ours.block.empty() && first.is_matrix()
                                                  : naming_.family == llama4 && first.batch_dims > 0;
    if (members.size() > 1 || tensor.is_transposed) tensor.groups = first.shape.product(0, axis);

    const bool has_heads = ours.layer == "attention.query" || ours.layer == "attention.key";
    if (has_heads && naming_.family != gpt2) tensor.groups = find(ours.block + ours.layer + ".weight")->heads;
    if (std::ranges::any_of(tensor.parts, [&](const HfPart& part) { return part.count % tensor.groups != 0; })) {
      throw HfMismatch("{} needs a key and a value for each of the {} heads", name, tensor.groups);
    }
    return tensor;
  }

  void visit_each_expert(const std::string& name, int index) const {
    const ParamInfo& param = params_[index];
    const size_t place = name.find(".experts.") + std::string_view(".experts.").size();
    HfPart part = whole(index);
    part.count = param.unit_size();
    for (int64_t e = 0; e < param.units(); ++e, part.first += part.count) {
      visit_(
          {fmt::format("{}{}.{}", name.substr(0, place), e, name.substr(place)), {param.rows(), param.cols()}, {part}});
    }
  }

  // transformers has a routing bias and a shared MLP even where the one is zero and the other has no width.
  void visit_beside_router(const ParsedName& ours, int router) const {
    visit_({.name = ours.scope + "mlp.gate.e_score_correction_bias",
            .shape = {params_[router].rows()},
            .state = ours.block + "moe.routing_bias"});
    if (find(ours.block + "moe.shared.0.down.weight") != nullptr) return;
    const int64_t dim = params_[router].cols();
    for (const std::string_view projection : {"gate", "up", "down"}) {
      visit_({.name = fmt::format("{}mlp.shared_experts.{}_proj.weight", ours.scope, projection),
              .shape = projection == "down" ? Shape{dim, 0} : Shape{0, dim},
              .is_spare = true});
    }
  }

  void visit_copies(const std::string& scope) const {
    const auto visit_copy = [&](const char* theirs, const char* ours) {
      const int index = indices_.at(ours);
      visit_({.name = scope + theirs, .shape = params_[index].shape, .parts = {whole(index)}, .is_spare = true});
    };
    visit_copy("embed_tokens.weight", "embedding.weight");
    visit_copy("shared_head.head.weight", find("head.weight") != nullptr ? "head.weight" : "embedding.weight");
  }

  const std::vector<ParamInfo>& params_;
  const HfNaming& naming_;
  FunctionRef<void(const HfTensor&)> visit_;
  std::map<std::string, int> indices_;
  int64_t layers_ = 0;
};

}  // namespace

HfNaming::HfNaming(HfFamily its_family)
    : family(its_family),
      prefix(family == gpt2 ? "transformer." : (family == gpt_neox ? "gpt_neox." : "model.")),
      head(family == gpt_neox ? "embed_out.weight" : kHfHead),
      fuses_experts(family == llama4) {}

void for_each_hf_tensor(const Registry& registry, const HfNaming& naming, FunctionRef<void(const HfTensor&)> visit) {
  Mapping(registry, naming, visit).visit_all();
}

bool is_hf_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attention.bias") || name.ends_with(".masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

}  // namespace lathe
