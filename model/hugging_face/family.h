// The architectures of the transformers library that lathe's switches can express.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/config.h"

namespace lathe {

inline constexpr const char* kHfConfigFile = "config.json";
inline constexpr const char* kHfWeightsFile = "model.safetensors";

enum class HfFamily : uint8_t {
  gpt2,
  llama,
  qwen3,
  mixtral,
  qwen3_moe,
  qwen2,
  mistral,
  olmo2,
  gemma3,
  smollm3,
  gpt_neox,
  deepseek_v3,
  llama4,
  glm4_moe
};

// In the order of the enum. Each is a `model_type` there, and all but glm4_moe are a `model.arch` here.
const std::vector<std::string>& hf_family_names();
const std::string& name_of(HfFamily family);

// Sigmoid scores, a routing bias, groups and shared experts. These families also store multi-token layers.
constexpr bool routes_like_deepseek(HfFamily family) {
  return family == HfFamily::deepseek_v3 || family == HfFamily::glm4_moe;
}
constexpr bool has_experts(HfFamily family) {
  return family == HfFamily::mixtral || family == HfFamily::qwen3_moe || family == HfFamily::llama4 ||
         routes_like_deepseek(family);
}
constexpr bool is_qwen(HfFamily family) {
  return family == HfFamily::qwen2 || family == HfFamily::qwen3 || family == HfFamily::qwen3_moe;
}

// The first family that computes the same logits. It follows from the switches, whatever preset they started from.
// If there is none, an InputError names the settings that keep the model from the nearest.
HfFamily hf_family_of(const ModelConfig& config);

}  // namespace lathe
