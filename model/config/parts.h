// The parts of read_model_config. Each reads its keys over the preset's values, and expects the sizes to be read.
#pragma once

#include <optional>
#include <string>

#include "model/config.h"

namespace lathe {

// Far above any real model, and low enough that no product of sizes overflows.
inline constexpr Range kWidth = between(1, 1 << 20);
inline constexpr Range kHidden = between(1, 1 << 22);
inline constexpr Range kRows = between(1, 1 << 24);

// Reads `arch` and the sizes, and returns that preset at those sizes.
ModelConfig read_preset(Section& keys);
void read_attention(Section& keys, ModelConfig& config);
void read_mlp(Section& keys, ModelConfig& config);
// After read_attention().
void check_heads(const Section& keys, const ModelConfig& config);

// An optional mapping, which resolves to null where it is off.
Section* optional_child(Section& keys, const std::string& key, bool is_in_preset);
// Returns `counts`. A key that does not count may only be inherited from an import, and resolves to null. `unless` ends
// the message "has no effect ...".
bool applies(Section& keys, const std::string& key, bool counts, const std::string& unless);
void read_pattern(Section& keys, const std::string& key, LayerPattern& pattern);

}  // namespace lathe
