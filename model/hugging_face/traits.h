// What sets each family's config.json apart. Reading it, writing it and choosing a family all follow this one table.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "model/hugging_face/family.h"

namespace lathe {

struct HfTraits {
  // What the configuration class assumes for an absent key. 0 means "derived from the other keys".
  struct Defaults {
    int64_t vocab_size, layers, dim, heads, kv_heads, head_dim, hidden, context;
    double norm_eps, rope_theta;
  };
  // A projection's bias is fixed, or follows the key attention_bias or mlp_bias.
  enum class Bias : uint8_t { never, always, attention_key, mlp_key };
  struct Biases {
    Bias qkv, out, mlp;
  };
  // Which layers a sliding window may apply to.
  enum class Windows : uint8_t { none, all_layers, listed_layers };

  const char* name;
  const char* class_name;
  Defaults defaults;
  Biases biases;
  Windows windows;
};

const HfTraits& traits_of(HfFamily family);

// gemma3 and llama4 name folders that also hold a vision model. Their language models have types of their own.
constexpr bool may_be_multimodal(HfFamily family) { return family == HfFamily::gemma3 || family == HfFamily::llama4; }
std::string model_type_of(HfFamily family);

constexpr bool may_rotate_part_of_head(HfFamily family) {
  return family == HfFamily::gpt_neox || family == HfFamily::glm4_moe;
}

// The `model.arch` that has the switches for which config.json has no key, and that preset itself.
std::string arch_of(HfFamily family);
ModelConfig preset_of(HfFamily family);

// transformers' name for the function in an MLP. Of those that mean the same, the first is the one to write.
struct HfActivation {
  const char* name;
  Activation activation;
};
std::span<const HfActivation> hf_activations();
const char* name_in_config(Activation activation);  // as model.activation
const char* activation_key_of(HfFamily family);
const char* norm_eps_key_of(HfFamily family);

}  // namespace lathe
