#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/hugging_face/family.h"
#include "runtime/base/function_ref.h"
#include "runtime/registry.h"
#include "runtime/tensor.h"

namespace lathe {

// Fills `values` with a parameter's elements from `first` on.
using ParamReader = FunctionRef<void(int param, int64_t first, std::span<float> values)>;

// Writes a safetensors file in fp32 or bf16, holding no more than one head or one transposed matrix in memory. Throws
// InputError, with the file unfinished, at a weight that is not finite. The families that have a routing bias need
// Weights::layer_state().
void write_hf_weights(const std::filesystem::path& path, HfFamily family, const Registry& registry, DType type,
                      ParamReader read, const std::optional<std::vector<NamedTensor>>& layer_state = {});

// The text of config.json, in the form of transformers 4, which 5 reads too. Throws as hf_family_of does.
// Generation is to end at either token.
std::string hf_config_json(const ModelConfig& config, DType type, std::optional<int32_t> end_of_text,
                           std::optional<int32_t> stop_token = {});

}  // namespace lathe
