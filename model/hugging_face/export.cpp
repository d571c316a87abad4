#include "model/hugging_face/export.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <vector>

#include "model/hugging_face/tensor_names.h"
#include "runtime/base/require.h"
#include "runtime/io/safetensors.h"

namespace lathe {
namespace {

using Json = nlohmann::json;

constexpr int64_t kChunk = 1 << 20;
// In the order of HfFamily.
constexpr std::array kClasses = {"GPT2LMHeadModel", "LlamaForCausalLM", "Qwen3ForCausalLM", "MixtralForCausalLM",
                                 "Qwen3MoeForCausalLM"};

// The largest fp32 values round to infinity in bf16, so it is what is written that is checked.
void write_values(OutputFile& file, const HfTensor& tensor, std::span<const float> values, DType type) {
  const auto is_finite = [&](float value) {
    return std::isfinite(type == DType::f32 ? value : to_float(to_bf16(value)));
  };
  if (const auto bad = std::ranges::find_if_not(values, is_finite); bad != values.end()) {
    reject("the weight {} holds {}, so its run has diverged; export an earlier checkpoint, with --step", tensor.name,
           *bad);
  }
  if (type == DType::f32) return file.write(values.data(), std::ssize(values) * size_of(type));
  std::vector<BFloat16> rounded(values.size());
  std::ranges::transform(values, rounded.begin(), to_bf16);
  file.write(rounded.data(), std::ssize(rounded) * size_of(type));
}

void write_in_order(OutputFile& file, const HfTensor& tensor, DType type, ParamReader read) {
  std::vector<float> values;
  for (const auto& [param, first, count] : tensor.ranges) {
    for (int64_t done = 0; done < count; done += kChunk) {
      values.resize(std::min(kChunk, count - done));
      read(param, first + done, values);
      write_values(file, tensor, values, type);
    }
  }
}

void write_transposed(OutputFile& file, const HfTensor& tensor, DType type, ParamReader read) {
  std::vector<float> matrix(tensor.shape.numel());
  int64_t offset = 0;
  for (const auto& [param, first, count] : tensor.ranges) {
    read(param, first, std::span(matrix).subspan(offset, count));
    offset += count;
  }
  const int64_t in = tensor.shape[1];
  std::vector<float> column(tensor.shape[0]);
  for (int64_t i = 0; i < in; ++i) {
    for (int64_t row = 0; row < std::ssize(column); ++row) column[row] = matrix[row * in + i];
    write_values(file, tensor, column, type);
  }
}

// 1e-05, where widening would give 9.999999747378752e-06.
double as_written(float value) { return std::stod(fmt::format("{}", value)); }

// transformers' GPT-2 has dropout unless told otherwise.
Json gpt2_keys(const ModelConfig& config) {
  return {{"n_layer", config.layers},
          {"n_embd", config.dim},
          {"n_head", config.heads},
          {"n_inner", config.hidden},
          {"n_positions", config.max_seq_len},
          {"layer_norm_epsilon", as_written(config.norm_eps)},
          {"activation_function", "gelu_new"},
          {"attn_pdrop", 0.0},
          {"embd_pdrop", 0.0},
          {"resid_pdrop", 0.0}};
}

Json llama_like_keys(const ModelConfig& config, HfFamily family) {
  Json json = {{"num_hidden_layers", config.layers},
               {"hidden_size", config.dim},
               {"num_attention_heads", config.heads},
               {"num_key_value_heads", config.kv_heads},
               {"head_dim", config.head_dim},
               {"intermediate_size", config.hidden},
               {"max_position_embeddings", config.max_seq_len},
               {"rms_norm_eps", as_written(config.norm_eps)},
               {"rope_theta", config.rope_theta},
               {"hidden_act", "silu"}};
  if (family == HfFamily::llama) json["attention_bias"] = json["mlp_bias"] = config.bias;
  if (const auto& scaling = config.rope_scaling) {
    json["rope_scaling"] = {{"rope_type", "llama3"},
                            {"factor", scaling->factor},
                            {"low_freq_factor", scaling->low_freq_factor},
                            {"high_freq_factor", scaling->high_freq_factor},
                            {"original_max_position_embeddings", scaling->original_seq_len}};
  }
  if (!config.moe) return json;

  const MoeConfig& moe = *config.moe;
  json[family == HfFamily::mixtral ? "num_local_experts" : "num_experts"] = moe.experts;
  json["num_experts_per_tok"] = moe.top_k;
  json["router_aux_loss_coef"] = as_written(moe.aux_loss);
  if (family == HfFamily::mixtral) return json;
  std::vector<int64_t> dense_layers(moe.dense_layers);
  std::iota(dense_layers.begin(), dense_layers.end(), 0);
  json["mlp_only_layers"] = dense_layers;
  json["moe_intermediate_size"] = config.hidden;
  if (moe.dense_layers > 0) json["intermediate_size"] = moe.dense_hidden;
  json["norm_topk_prob"] = moe.renormalize;
  return json;
}

}  // namespace

void write_hf_weights(const std::filesystem::path& path, HfFamily family, const Registry& registry, DType type,
                      ParamReader read) {
  std::vector<HfTensor> tensors;
  std::vector<TensorHeading> headings;
  for_each_hf_tensor(registry, {.family = family}, [&](const HfTensor& tensor) {
    tensors.push_back(tensor);
    headings.push_back({tensor.name, type, tensor.stored_shape()});
  });
  stream_safetensors(path, headings, {{"format", "pt"}}, [&](size_t i, OutputFile& file) {
    (tensors[i].is_transposed ? write_transposed : write_in_order)(file, tensors[i], type, read);
  });
}

std::string hf_config_json(const ModelConfig& config, DType type, std::optional<int32_t> end_of_text,
                           std::optional<int32_t> stop_token) {
  const HfFamily family = hf_family_of(config);
  Json json = family == HfFamily::gpt2 ? gpt2_keys(config) : llama_like_keys(config, family);
  json["architectures"] = Json::array({kClasses.at(static_cast<size_t>(family))});
  json["model_type"] = name_of(family);
  json["vocab_size"] = config.vocab_size;
  json["tie_word_embeddings"] = config.tie_embeddings;
  json["torch_dtype"] = type == DType::f32 ? "float32" : "bfloat16";
  // Null rather than absent, since the defaults are ids of other vocabularies.
  json["bos_token_id"] = end_of_text && *end_of_text < config.vocab_size ? Json(*end_of_text) : Json();
  json["eos_token_id"] = json["bos_token_id"];
  if (end_of_text && stop_token && stop_token != end_of_text && std::max(stop_token, end_of_text) < config.vocab_size) {
    json["eos_token_id"] = Json::array({*stop_token, *end_of_text});
  }
  return json.dump(2) + "\n";
}

}  // namespace lathe
