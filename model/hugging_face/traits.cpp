#include "model/hugging_face/traits.h"

#include <array>
#include <vector>

namespace lathe {
namespace {

using enum HfTraits::Bias;
using enum HfTraits::Windows;

// In the order of HfFamily.
// clang-format off
constexpr std::array<HfTraits, 14> kTraits{{
  // vocabulary, layers, dim, heads, kv_heads, head_dim, hidden, context, eps, theta;   biases of qkv, out, MLP
  {"gpt2", "GPT2LMHeadModel",
   {50257, 12, 768, 12, 0, 0, 0, 1024, 1e-5, 0},              {always, always, always}, none},
  {"llama", "LlamaForCausalLM",
   {32000, 32, 4096, 32, 0, 0, 11008, 2048, 1e-6, 1e4},       {attention_key, attention_key, mlp_key}, none},
  {"qwen3", "Qwen3ForCausalLM",
   {151936, 32, 4096, 32, 32, 128, 22016, 32768, 1e-6, 1e4},  {attention_key, attention_key, never}, listed_layers},
  {"mixtral", "MixtralForCausalLM",
   {32000, 32, 4096, 32, 8, 0, 14336, 131072, 1e-5, 1e6},     {never, never, never}, all_layers},
  {"qwen3_moe", "Qwen3MoeForCausalLM",
   {151936, 24, 2048, 32, 4, 0, 6144, 32768, 1e-6, 1e4},      {attention_key, attention_key, never}, all_layers},
  {"qwen2", "Qwen2ForCausalLM",
   {151936, 32, 4096, 32, 32, 0, 22016, 32768, 1e-6, 1e4},    {always, never, never}, listed_layers},
  {"mistral", "MistralForCausalLM",
   {32000, 32, 4096, 32, 8, 0, 14336, 131072, 1e-6, 1e4},     {never, never, never}, all_layers},
  {"olmo2", "Olmo2ForCausalLM",
   {50304, 32, 4096, 32, 0, 0, 11008, 2048, 1e-5, 1e4},       {attention_key, attention_key, never}, none},
  {"gemma3", "Gemma3ForCausalLM",
   {262208, 26, 2304, 8, 4, 256, 9216, 131072, 1e-6, 1e6},    {attention_key, attention_key, never}, listed_layers},
  {"smollm3", "SmolLM3ForCausalLM",
   {128256, 36, 2048, 16, 4, 0, 11008, 32768, 1e-6, 2e6},     {attention_key, attention_key, mlp_key}, listed_layers},
  {"gpt_neox", "GPTNeoXForCausalLM",
   {50432, 44, 6144, 64, 0, 0, 24576, 2048, 1e-5, 1e4},       {attention_key, attention_key, always}, none},
  {"deepseek_v3", "DeepseekV3ForCausalLM",
   {129280, 61, 7168, 128, 128, 0, 18432, 4096, 1e-6, 1e4},   {attention_key, attention_key, never}, none},
  {"llama4", "Llama4ForCausalLM",
   {202048, 48, 5120, 40, 8, 128, 16384, 131072, 1e-5, 5e5},  {attention_key, attention_key, never}, none},
  {"glm4_moe", "Glm4MoeForCausalLM",
   {151552, 46, 4096, 96, 8, 0, 10944, 131072, 1e-5, 1e4},    {attention_key, never, never}, none},
}};
// clang-format on

// A name gives the function alone. Whether it gates is up to the family.
constexpr HfActivation kActivations[] = {{"silu", Activation::swiglu},
                                         {"swish", Activation::swiglu},
                                         {"gelu_pytorch_tanh", Activation::geglu},
                                         {"gelu_new", Activation::geglu},
                                         {"gelu_new", Activation::gelu},
                                         {"gelu_pytorch_tanh", Activation::gelu},
                                         {"gelu_python_tanh", Activation::gelu},
                                         {"gelu_fast", Activation::gelu},
                                         {"gelu_accurate", Activation::gelu},
                                         {"gelu", Activation::gelu_exact},
                                         {"gelu_python", Activation::gelu_exact},
                                         {"relu2", Activation::relu2}};

}  // namespace

const HfTraits& traits_of(HfFamily family) { return kTraits.at(static_cast<size_t>(family)); }

const std::vector<std::string>& hf_family_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all;
    all.reserve(kTraits.size());
    for (const HfTraits& traits : kTraits) all.emplace_back(traits.name);
    return all;
  }();
  return names;
}

const std::string& name_of(HfFamily family) { return hf_family_names().at(static_cast<size_t>(family)); }

std::string model_type_of(HfFamily family) { return name_of(family) + (may_be_multimodal(family) ? "_text" : ""); }

std::string arch_of(HfFamily family) { return family == HfFamily::glm4_moe ? "llama" : name_of(family); }

ModelConfig preset_of(HfFamily family) {
  ConfigNode node = ConfigNode::mapping();
  node.set("arch", ConfigNode::scalar(arch_of(family)));
  Section keys(node);
  return read_model_config(keys, {.vocab_size = 1});
}

std::span<const HfActivation> hf_activations() { return kActivations; }

const char* name_in_config(Activation activation) {
  constexpr std::array kNames = {"gelu", "swiglu", "gelu_exact", "geglu", "relu2"};
  return kNames.at(static_cast<size_t>(activation));
}

const char* activation_key_of(HfFamily family) {
  if (family == HfFamily::gpt2) return "activation_function";
  return family == HfFamily::gemma3 ? "hidden_activation" : "hidden_act";
}

const char* norm_eps_key_of(HfFamily family) {
  if (family == HfFamily::gpt2) return "layer_norm_epsilon";
  return family == HfFamily::gpt_neox ? "layer_norm_eps" : "rms_norm_eps";
}

}  // namespace lathe
