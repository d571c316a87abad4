// The memory that kernels allocate for themselves, estimated for a device that need not be here.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/base/integer.h"
#include "runtime/device.h"

namespace lathe {

// The logits that head_loss holds: about Device::head_chunk_tokens rows, on a GPU that is taken to have 80 GB.
inline int64_t logits_workspace_bytes(DeviceKind device, int64_t tokens, int64_t vocab, DType type) {
  const int64_t chunk = std::max<int64_t>(256, (device == DeviceKind::cuda ? 512 << 20 : 4 << 20) / vocab);
  return std::min(tokens, chunk) * vocab * size_of(type);
}

// The shapes that cuDNN's attention takes. Only Hopper has a backward pass for heads of over 128.
inline bool suits_cudnn(int64_t time, const HeadLayout& layout, DType type) {
  return type == DType::bf16 && time > 1 && layout.head_dim % 8 == 0 && layout.head_dim <= 256;
}

// Of cuDNN's backward pass on an H100. For each query head it holds the scores' gradient in bf16 if it is
// deterministic, and otherwise dq in fp32. Grouped heads add a dk and a dv for each query head, and every query has one
// sum.
inline int64_t attention_workspace_bytes(int64_t batch, int64_t time, const HeadLayout& layout, bool deterministic) {
  const int64_t dq = deterministic ? 2 * round_up(time, 64) * round_up(time, 128) : 4 * time * layout.head_dim;
  const int64_t dk_and_dv = layout.group_size() > 1 ? 4 * time * layout.head_dim : 0;
  const auto per_head = static_cast<double>(dq + dk_and_dv + 4 * time);
  return static_cast<int64_t>(std::min(per_head * static_cast<double>(batch * layout.heads), 0x1p60));
}

}  // namespace lathe
