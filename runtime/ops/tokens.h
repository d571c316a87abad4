// Ops on int32 token ids [B, T], which run on the device without waiting for it.
#pragma once

#include <cstdint>

#include "runtime/tensor.h"

namespace lathe {

// For each position, that of the last `end_of_text` at or before it, or else 0.
Tensor document_starts(const Tensor& tokens, int32_t end_of_text);

// result[b, t] = tokens[b, t + by], and `filler` beyond the end.
Tensor look_ahead(const Tensor& tokens, int64_t by, int32_t filler);

}  // namespace lathe
