#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "data/dataset.h"
#include "dist/data_parallel.h"
#include "model/transformer.h"

namespace lathe {

// By metric name: first val_loss, the plain mean over the sets, and then val_loss_<name> for each named one. The
// same follow in bits per byte, as val_bpb and val_bpb_<name>, as far as the sets' tokenizer is known.
using ValidationLosses = std::vector<std::pair<std::string, double>>;

inline bool is_bits_per_byte(const std::string& metric) { return metric.starts_with("val_bpb"); }

// Each set's mean cross-entropy per token. Absent if `cancelled`, which is asked between micro-batches, says so.
// With `parallel` the ranks share the micro-batches, and `cancelled` must give them all the same answer.
std::optional<ValidationLosses> validate(const Transformer& model, const std::vector<ValidationSet>& sets,
                                         int64_t micro_batch_size, DataParallel* parallel = nullptr,
                                         const std::function<bool()>& cancelled = {});

}  // namespace lathe
