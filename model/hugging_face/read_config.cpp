#include "model/hugging_face/read_config.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "model/hugging_face/json_file.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr Range kSize = between(1, 1 << 24);
constexpr Range kLayers = between(1, 1 << 12);

// What transformers' configuration classes assume for an absent key. 0 means "derived from the other keys".
struct Defaults {
  int64_t vocab_size, layers, dim, heads, kv_heads, head_dim, hidden, context;
  double norm_eps, rope_theta;
};

constexpr std::array kDefaults = {
    Defaults{50257, 12, 768, 12, 0, 0, 0, 1024, 1e-5, 0},              // gpt2
    Defaults{32000, 32, 4096, 32, 0, 0, 11008, 2048, 1e-6, 1e4},       // llama
    Defaults{151936, 32, 4096, 32, 32, 128, 22016, 32768, 1e-6, 1e4},  // qwen3
    Defaults{32000, 32, 4096, 32, 8, 0, 14336, 131072, 1e-5, 1e6},     // mixtral
    Defaults{151936, 24, 2048, 32, 4, 0, 6144, 32768, 1e-6, 1e4},      // qwen3_moe
};

template <class Value, class... Limits>
Value value_of(Section& keys, const std::string& key, Value value, Limits... limits) {
  keys.read(key, value, limits...);
  return value;
}

[[noreturn]] void refuse(const Section& keys, const std::string& key, const std::string& ours) {
  const ConfigNode* given = keys.given(key);
  keys.reject(key, fmt::format("= {} changes the logits in a way that lathe cannot express: {}",
                               given != nullptr ? to_yaml(*given, true).substr(0, 80) : "its default", ours));
}

// The first of `allowed` is the default.
std::string require_one_of(Section& keys, const std::string& key, const Names& allowed) {
  std::string value = value_of(keys, key, allowed[0]);
  if (std::ranges::count(allowed, value) == 0) refuse(keys, key, "it has only " + join_words(allowed, "and"));
  return value;
}

class Translation {
 public:
  Translation(ConfigNode json, HfFamily family)
      : json_(std::move(json)), keys_(json_), family_(family), defaults_(kDefaults.at(static_cast<size_t>(family))) {}

  ConfigNode model_keys() {
    set("arch", name_of(family_), "model_type");
    if (keys_.has("quantization_config")) {
      keys_.reject("quantization_config",
                   "is set, but lathe reads only fp32, bf16 and fp16; use the unquantized model");
    }
    for (const char* key : {"pruned_heads", "per_layer_config"}) {
      if (keys_.has(key) && !keys_.given(key)->children.empty()) refuse(keys_, key, "all its layers are alike");
    }
    if (keys_.has("transformers_weights")) {
      keys_.reject("transformers_weights", "names other weights; rename those to model.safetensors, and remove it");
    }
    require_one_of(keys_, "is_causal", {"true"});
    copy("vocab_size", "vocab_size", defaults_.vocab_size, kSize);
    copy("tie_embeddings", "tie_word_embeddings", family_ == HfFamily::gpt2);
    if (family_ == HfFamily::gpt2) {
      read_gpt2();
    } else {
      read_llama_like();
    }
    return model_;
  }

  // Leaves out what only describes the file, and what is switched off.
  Names unused() const {
    const std::set<std::string> descriptive{"architectures", "dtype", "model_type", "torch_dtype",
                                            "transformers_version"};
    const ConfigNode read = keys_.resolved();
    Names names;
    for (const ConfigNode& entry : json_.children) {
      const bool is_off =
          entry.children.empty() && (entry.text.empty() || entry.text == "false" || entry.text == "0.0");
      if (is_off || entry.key.starts_with('_') || descriptive.contains(entry.key)) continue;
      if (read.find(entry.key) == nullptr) names.push_back(entry.key);
    }
    return names;
  }

 private:
  // `key` is dotted. Its origin names the key it came from, for the errors of read_model_config.
  template <class Value>
  void set(const std::string& key, const Value& value, const std::string& source) {
    const size_t dot = key.find('.');
    ConfigNode* parent = &model_;
    if (dot != std::string::npos) {
      parent = model_.find(key.substr(0, dot));
      if (parent == nullptr) parent = &model_.set(key.substr(0, dot), {.origin = json_.origin});
    }
    parent->set(key.substr(dot + 1), ConfigNode::scalar(fmt::format("{}", value))).origin =
        fmt::format("{} ({})", json_.origin, source);
  }

  template <class Value, class... Limits>
  Value copy(const std::string& key, const std::string& source, Value fallback, Limits... limits) {
    const Value value = value_of(keys_, source, fallback, limits...);
    set(key, value, source);
    return value;
  }

  // For a key whose null, or whose default of 0, stands for `derived`.
  void copy_or_derive(const std::string& key, const std::string& source, int64_t fallback, int64_t derived) {
    copy(key, source, fallback == 0 || json_.find(source) != nullptr ? derived : fallback, kSize);
  }

  std::string either(const char* usual, const char* alias) const { return keys_.has(alias) ? alias : usual; }

  void read_gpt2() {
    copy("layers", either("n_layer", "num_hidden_layers"), defaults_.layers, kLayers);
    const int64_t dim = copy("dim", either("n_embd", "hidden_size"), defaults_.dim, kSize);
    const std::string heads_key = either("n_head", "num_attention_heads");
    const int64_t heads = copy("heads", heads_key, defaults_.heads, kSize);
    if (dim % heads != 0) keys_.reject(heads_key, fmt::format("= {} does not divide n_embd = {}", heads, dim));
    set("kv_heads", heads, heads_key);
    set("head_dim", dim / heads, heads_key);
    copy("hidden", "n_inner", 4 * dim, kSize);
    copy("max_seq_len", either("n_positions", "max_position_embeddings"), defaults_.context, kSize);
    copy("norm_eps", "layer_norm_epsilon", defaults_.norm_eps, kPositive);
    // All of these are the tanh form. Plain "gelu" is the exact one.
    require_one_of(keys_, "activation_function",
                   {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"});
    require_one_of(keys_, "scale_attn_weights", {"true"});
    require_one_of(keys_, "scale_attn_by_inverse_layer_idx", {"false"});
    require_one_of(keys_, "add_cross_attention", {"false"});
  }

  void read_llama_like() {
    const int64_t layers = copy("layers", "num_hidden_layers", defaults_.layers, kLayers);
    const int64_t dim = copy("dim", "hidden_size", defaults_.dim, kSize);
    const int64_t heads = copy("heads", "num_attention_heads", defaults_.heads, kSize);
    copy_or_derive("kv_heads", "num_key_value_heads", defaults_.kv_heads, heads);
    copy_or_derive("head_dim", "head_dim", defaults_.head_dim, dim / heads);
    const int64_t hidden = copy("hidden", "intermediate_size", defaults_.hidden, kSize);
    const int64_t context = copy("max_seq_len", "max_position_embeddings", defaults_.context, kSize);
    copy("norm_eps", "rms_norm_eps", defaults_.norm_eps, kPositive);
    require_one_of(keys_, "hidden_act", {"silu", "swish"});
    read_bias();
    read_rope(context);
    require_full_attention(layers, context);
    if (has_experts(family_)) read_experts(layers, hidden);
  }

  void read_bias() {
    if (family_ == HfFamily::mixtral) return;
    const bool in_attention = copy("bias", "attention_bias", false);
    const bool in_mlp = family_ == HfFamily::llama && value_of(keys_, "mlp_bias", false);
    if (in_attention != in_mlp) {
      refuse(keys_, in_mlp ? "mlp_bias" : "attention_bias", "its attention and MLP both have biases, or neither has");
    }
  }

  // transformers 4 writes rope_theta and rope_scaling; 5 joins them in rope_parameters.
  void read_rope(int64_t context) {
    const bool has_scaling = !keys_.child("rope_scaling").given_keys().empty();
    const std::string name = has_scaling ? "rope_scaling" : "rope_parameters";
    Section& rope = keys_.child(name);
    const double outer_theta = value_of(keys_, "rope_theta", defaults_.rope_theta, kPositive);
    set("rope_theta", value_of(rope, "rope_theta", outer_theta, kPositive), "rope_theta");
    for (Section* keys : {&keys_, &rope}) {
      if (value_of(*keys, "partial_rotary_factor", 1.0, kPositive) == 1) continue;
      refuse(*keys, "partial_rotary_factor", "it rotates whole heads");
    }
    if (const ConfigNode* given = keys_.given(name)) {
      const auto nested = std::ranges::find(given->children, ConfigNode::Kind::mapping, &ConfigNode::kind);
      if (nested != given->children.end()) refuse(rope, nested->key, "all its layers rotate alike");
    }
    if (require_one_of(rope, rope.has("rope_type") ? "rope_type" : "type", {"default", "llama3"}) == "default") return;

    for (const std::string key : {"factor", "low_freq_factor", "high_freq_factor"}) {
      if (!rope.has(key)) rope.reject(key, "is missing, and llama3 scaling needs it");
      set("rope_scaling." + key, value_of(rope, key, 1.0, kPositive), rope.path_of(key));
    }
    const std::string original = "original_max_position_embeddings";
    copy("rope_scaling.original_seq_len", original, value_of(rope, original, context, kSize), kSize);
  }

  // A window that spans the whole context hides nothing.
  void require_full_attention(int64_t layers, int64_t context) {
    if (family_ == HfFamily::llama) return;
    bool slides = !is_qwen(family_) || value_of(keys_, "use_sliding_window", false);
    if (family_ == HfFamily::qwen3) {
      const Names types = value_of(keys_, "layer_types", Names{});
      const bool by_depth = value_of(keys_, "max_window_layers", int64_t{28}, kNonNegative) < layers;
      const bool by_type = std::ranges::count(types, "full_attention") < std::ssize(types);
      if (by_type && !slides) refuse(keys_, "layer_types", "it has only full_attention");
      slides = slides && (types.empty() ? by_depth : by_type);
    }
    const int64_t fallback = is_qwen(family_) && json_.find("sliding_window") == nullptr ? 4096 : context;
    if (slides && value_of(keys_, "sliding_window", fallback, kPositive) < context) {
      refuse(
          keys_, "sliding_window",
          "it attends to the whole context. To use the model within one window, lower max_position_embeddings to it");
    }
  }

  void read_experts(int64_t layers, int64_t dense_hidden) {
    const bool is_mixtral = family_ == HfFamily::mixtral;
    copy("moe.experts", either("num_experts", "num_local_experts"), int64_t{is_mixtral ? 8 : 128}, kSize);
    copy("moe.top_k", "num_experts_per_tok", int64_t{is_mixtral ? 2 : 8}, kSize);
    copy("moe.aux_loss", "router_aux_loss_coef", 0.001, kNonNegative);
    if (is_mixtral) return;
    copy("moe.renormalize", "norm_topk_prob", false);
    copy("hidden", "moe_intermediate_size", int64_t{768}, kSize);

    Names listed = value_of(keys_, "mlp_only_layers", Names{});
    std::ranges::sort(listed);
    const int64_t period = value_of(keys_, "decoder_sparse_step", int64_t{1}, kSize);
    int64_t dense_layers = 0;
    for (int64_t i = 0; i < layers; ++i) {
      const bool is_listed = std::ranges::binary_search(listed, std::to_string(i));
      if (!is_listed && (i + 1) % period == 0) continue;
      if (i > dense_layers++ || dense_layers == layers) {
        refuse(keys_, is_listed ? "mlp_only_layers" : "decoder_sparse_step",
               "its dense layers come before the experts");
      }
    }
    if (dense_layers == 0) return;
    set("moe.dense_layers", dense_layers, "mlp_only_layers");
    set("moe.dense_hidden", dense_hidden, "intermediate_size");
  }

  ConfigNode json_;
  Section keys_;
  HfFamily family_;
  Defaults defaults_;
  ConfigNode model_;
};

void require_config_file(const fs::path& folder) {
  std::error_code unreachable;
  if (!fs::is_directory(folder, unreachable)) {
    reject("{} is not a folder; give a Hugging Face model's own, as `hf download NAME --local-dir FOLDER` makes it",
           folder.string());
  }
  if (fs::exists(folder / kHfConfigFile, unreachable)) return;
  const bool is_run = fs::exists(folder / "config.yaml", unreachable);
  reject("{} has no {}; {}", folder.string(), kHfConfigFile,
         is_run ? "for a lathe run, use train.resume_from or `lathe export`" : "give a Hugging Face model's folder");
}

}  // namespace

HfConfig read_hf_config(const fs::path& folder) {
  require_config_file(folder);
  const ConfigNode json = read_json_object(folder / kHfConfigFile);
  HfConfig config;
  Section keys(json);
  if (!keys.has("model_type")) keys.reject("model_type", "is missing; use " + join_words(hf_family_names(), "or"));
  keys.read_enum("model_type", config.family, hf_family_names());

  Translation translation(json, config.family);
  config.model_keys = translation.model_keys();
  config.unused = translation.unused();
  Section model(config.model_keys, "model");
  config.model = read_model_config(model, {.vocab_size = std::nullopt, .seq_len = 1});
  return config;
}

}  // namespace lathe
