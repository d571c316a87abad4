#include "model/hugging_face/read_config.h"

#include <algorithm>
#include <set>

#include "model/hugging_face/json_file.h"
#include "model/hugging_face/translation.h"
#include "model/hugging_face/weight_files.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr Range kLayers = between(1, 1 << 12);

void read_gpt2(HfTranslation& t) {
  const HfTraits::Defaults& defaults = t.traits.defaults;
  t.copy("layers", t.either("n_layer", "num_hidden_layers"), defaults.layers, kLayers);
  const int64_t dim = t.copy("dim", t.either("n_embd", "hidden_size"), defaults.dim, kHfSize);
  const std::string heads_key = t.either("n_head", "num_attention_heads");
  const int64_t heads = t.copy("heads", heads_key, defaults.heads, kHfSize);
  if (dim % heads != 0) t.keys.reject(heads_key, fmt::format("= {} does not divide n_embd = {}", heads, dim));
  t.set("kv_heads", heads, heads_key);
  t.set("head_dim", dim / heads, heads_key);
  t.copy("hidden", "n_inner", 4 * dim, kHfSize);
  t.copy("max_seq_len", t.either("n_positions", "max_position_embeddings"), defaults.context, kHfSize);
  if (!t.flag("scale_attn_weights", true)) t.set("attention_scale", 1, "scale_attn_weights");
  require_one_of(t.keys, "scale_attn_by_inverse_layer_idx", {"false"});
  require_one_of(t.keys, "add_cross_attention", {"false"});
}

// `bias` covers a model that has them all or none. The other keys are set only where they differ from it.
void read_biases(HfTranslation& t) {
  using enum HfTraits::Bias;
  const bool is_neox = t.family == HfFamily::gpt_neox;
  const auto has = [&](HfTraits::Bias bias) {
    if (bias == attention_key) return t.flag("attention_bias", is_neox);
    return bias == mlp_key ? t.flag("mlp_bias", false) : bias == always;
  };
  const auto [qkv, out, mlp] = t.traits.biases;
  const bool everywhere = is_neox || (has(qkv) && has(out) && has(mlp));
  t.set("bias", everywhere, "attention_bias");
  if (has(qkv) != everywhere) t.set("qkv_bias", !everywhere, "attention_bias");
  if (has(out) != everywhere) t.set("out_bias", !everywhere, "attention_bias");
  if (has(mlp) != everywhere) t.set("mlp_bias", !everywhere, "mlp_bias");
}

void read_llama_like(HfTranslation& t) {
  const HfTraits::Defaults& defaults = t.traits.defaults;
  t.layers = t.copy("layers", "num_hidden_layers", defaults.layers, kLayers);
  t.dim = t.copy("dim", "hidden_size", defaults.dim, kHfSize);
  t.context = t.copy("max_seq_len", "max_position_embeddings", defaults.context, kHfSize);
  read_biases(t);
  translate_attention(t);
  translate_mlp(t);
  if (t.family == HfFamily::gpt_neox) {
    t.set("parallel_residual", t.flag("use_parallel_residual", true), "use_parallel_residual");
  }
}

void read_activation(HfTranslation& t, Activation preset) {
  const char* key = activation_key_of(t.family);
  const std::string given = value_of(t.keys, key, std::string());
  if (!t.keys.has(key)) return;
  Names known;
  for (const auto& [name, activation] : hf_activations()) {
    if (is_gated(activation) != is_gated(preset)) continue;
    if (given == name) return t.set("activation", name_in_config(activation), key);
    known.emplace_back(name);
  }
  refuse(t.keys, key, "it has only " + join_words(known, "and"));
}

void read_model(HfTranslation& t) {
  const ModelConfig preset = preset_of(t.family);
  t.set("arch", arch_of(t.family), "model_type");
  for (const char* key : {"pruned_heads", "per_layer_config"}) {
    if (t.keys.has(key) && !t.keys.given(key)->children.empty()) refuse(t.keys, key, "all its layers are of one size");
  }
  require_one_of(t.keys, "is_causal", {"true"});
  t.copy("vocab_size", "vocab_size", t.traits.defaults.vocab_size, kHfSize);
  t.copy("tie_embeddings", "tie_word_embeddings", preset.tie_embeddings);
  t.copy("norm_eps", norm_eps_key_of(t.family), t.traits.defaults.norm_eps, kPositive);
  read_activation(t, preset.activation);
  (t.family == HfFamily::gpt2 ? read_gpt2 : read_llama_like)(t);
}

// Gemma's class for text and images has a head of its own, which it never caps.
void read_gemma3_head(HfTranslation& t, Section& outer, bool is_multimodal) {
  if (!is_multimodal) {
    t.copy("logit_cap", "final_logit_softcapping", 0.0, kNonNegative);
  } else if (outer.has("tie_word_embeddings")) {
    t.set("tie_embeddings", value_of(outer, "tie_word_embeddings", true), "tie_word_embeddings");
  }
}

// They follow the model's layers. num_nextn_predict_layers is 1 even in files that have none.
void count_multi_token_layers(HfTranslation& t, const fs::path& folder) {
  const std::set<std::string> names = hf_tensor_names(folder);
  int64_t count = 0;
  while (names.contains(fmt::format("model.layers.{}.eh_proj.weight", t.layers + count))) ++count;
  if (count == 0) return;
  t.set("mtp.layers", count, "num_nextn_predict_layers");
  value_of(t.keys, "num_nextn_predict_layers", count, kHfCount);
}

std::optional<std::array<int64_t, 2>> read_fp8_block(Section& outer) {
  if (!outer.has("quantization_config")) return std::nullopt;
  Section& keys = outer.child("quantization_config");
  if (value_of(keys, "quant_method", std::string()) != "fp8") {
    keys.reject("quant_method", "is not fp8, the only quantization that lathe reads; use the unquantized model");
  }
  require_one_of(keys, "activation_scheme", {"dynamic"});
  const char* key = "weight_block_size";
  const Names sizes = value_of(keys, key, Names{"128", "128"});
  if (sizes.size() != 2) keys.reject(key, "must give the rows and columns of a block, as in [128, 128]");
  std::array<int64_t, 2> block{};
  for (size_t i = 0; i < block.size(); ++i) {
    ConfigNode node = ConfigNode::mapping();
    node.set(key, ConfigNode::scalar(sizes[i])).origin = outer.given("quantization_config")->origin;
    Section(node, "quantization_config").read(key, block[i], kHfSize);
  }
  return block;
}

// Leaves out what only describes the file, and what is switched off.
Names unused_keys(const HfTranslation& t) {
  const std::set<std::string> descriptive{"architectures",       "dtype",       "model_type",
                                          "quantization_config", "torch_dtype", "transformers_version"};
  const ConfigNode read = t.keys.resolved();
  Names names;
  for (const ConfigNode& entry : t.json.children) {
    const bool is_off = entry.children.empty() && (entry.text.empty() || entry.text == "false" || entry.text == "0.0");
    if (is_off || entry.key.starts_with('_') || descriptive.contains(entry.key)) continue;
    if (read.find(entry.key) == nullptr) names.push_back(entry.key);
  }
  return names;
}

void read_family(Section& keys, HfConfig& config) {
  if (!keys.has("model_type")) keys.reject("model_type", "is missing; use " + join_words(hf_family_names(), "or"));
  for (const HfFamily family : {HfFamily::gemma3, HfFamily::llama4}) {
    config.family = family;
    if (keys.given("model_type")->text == model_type_of(family)) return;
  }
  keys.read_enum("model_type", config.family, hf_family_names());
  config.is_multimodal = may_be_multimodal(config.family);
  if (config.is_multimodal && !keys.has("text_config")) {
    keys.reject("text_config",
                "is missing; for a language model alone, use the model_type " + model_type_of(config.family));
  }
}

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
  Section outer(json);
  read_family(outer, config);
  config.fp8_block = read_fp8_block(outer);
  if (outer.has("transformers_weights")) {
    outer.reject("transformers_weights", "names other weights; rename those to model.safetensors, and remove it");
  }

  HfTranslation t(config.is_multimodal ? *outer.given("text_config") : json, config.is_multimodal ? "text_config" : "",
                  config.family);
  read_model(t);
  if (config.family == HfFamily::gemma3) read_gemma3_head(t, outer, config.is_multimodal);
  if (config.family == HfFamily::deepseek_v3) config.interleaves = t.flag("rope_interleave", true);
  if (routes_like_deepseek(config.family)) count_multi_token_layers(t, folder);
  config.model_keys = t.model;
  config.unused = unused_keys(t);
  Section model(config.model_keys, "model");
  config.model = read_model_config(model, {.vocab_size = std::nullopt, .seq_len = 1});
  return config;
}

}  // namespace lathe
