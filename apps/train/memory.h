#pragma once

#include <string>
#include <vector>

#include "apps/train/config.h"
#include "dist/plan.h"

namespace lathe {

// What one rank holds for a micro-batch of that size, a chunk of its logits, and its share of the batch's tokens.
int64_t rank_activation_bytes(const RunConfig& config, DeviceKind device, DType type, int world_size,
                              int64_t micro_batch_size, bool recompute);

// What cuDNN's attention adds to that on a GPU: the most that a layer needs, or 0 if it takes none.
int64_t attention_workspace_bytes(const RunConfig& config, DType type, int64_t micro_batch_size);

// Estimates what training will allocate on `ranks`, which share this device's memory, and returns the breakdown as a
// line. If the device has less, throws an InputError with the breakdown and the settings that would fit.
// `update_scratch` is from update_scratch_bytes().
std::string check_memory(const RunConfig& config, const std::vector<RankCost>& costs, const std::vector<int>& ranks,
                         DType type, const Device& device, const std::vector<int64_t>& update_scratch = {});

}  // namespace lathe
