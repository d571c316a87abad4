// The shapes that cuDNN's attention takes, and the memory that it needs, for a GPU that need not be here.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/base/integer.h"
#include "runtime/kernels.h"

namespace lathe {

// Only Hopper has a backward pass for heads of over 128.
inline bool suits_cudnn(int64_t time, const HeadLayout& layout, DType type) {
  return type == DType::bf16 && time > 1 && layout.head_dim % 8 == 0 && layout.head_dim <= 256;
}

// Of the backward pass on an H100. For each query head it holds the scores' gradient in bf16 if it is deterministic,
// and otherwise dq in fp32. Grouped heads add a dk and a dv for each query head, and every query has one sum.
inline int64_t attention_workspace_bytes(int64_t batch, int64_t time, const HeadLayout& layout, bool deterministic) {
  const int64_t dq = deterministic ? 2 * round_up(time, 64) * round_up(time, 128) : 4 * time * layout.head_dim;
  const int64_t dk_and_dv = layout.group_size() > 1 ? 4 * time * layout.head_dim : 0;
  const auto per_head = static_cast<double>(dq + dk_and_dv + 4 * time);
  return static_cast<int64_t>(std::min(per_head * static_cast<double>(batch * layout.heads), 0x1p60));
}

}  // namespace lathe
