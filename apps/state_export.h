// The optimizer's state of a checkpoint as one safetensors file: whole tensors in fp32, however they were sharded or
// stored.
#pragma once

#include <cstdint>
#include <filesystem>

#include "dist/checkpoint/checkpoint.h"

namespace lathe {

inline constexpr const char* kStateFile = "optimizer.safetensors";

// Writes each slot as PARAMETER/SLOT, a chunk at a time, and returns how many there are. `config` and `registry` are
// those of the checkpoint's run.
int64_t write_whole_state(const std::filesystem::path& path, const Checkpoint& checkpoint,
                          const OptimizerConfig& config, const Registry& registry);

}  // namespace lathe
