// Which attention cuDNN takes, and the memory that it needs. This needs neither cuDNN nor a build with CUDA.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/attention_args.h"
#include "runtime/base/integer.h"

namespace lathe::cuda {

// unordered_backward needs less memory, but adds with atomics, so its last bits vary.
enum class AttentionPass : uint8_t { forward, forward_with_max_logits, backward, unordered_backward };

inline bool is_forward(AttentionPass pass) { return pass < AttentionPass::backward; }

// A packed projection [batch, time, width] and its mask, as cuDNN sees them. Each chunk is a sequence of its own.
struct CudnnShape {
  int64_t batch = 0;
  int64_t time = 0;
  HeadLayout layout{};
  int64_t window = 0;  // 0, or less than `time`

  // Names a plan, and its self-test.
  std::vector<int64_t> key(AttentionPass pass) const {
    return {
        batch, time, layout.heads, layout.kv_heads, layout.head_dim, layout.value_dim, window, static_cast<int>(pass)};
  }

  // Of the backward pass on an H100. For each query head it holds the scores' gradient in bf16 if it is deterministic,
  // and otherwise dq in fp32. Grouped heads add a dk and a dv for each query head, and every query has one sum.
  int64_t workspace_bytes(bool deterministic) const {
    const int64_t dq = deterministic ? 2 * round_up(time, 64) * round_up(time, 128) : 4 * time * layout.head_dim;
    const int64_t dk_and_dv = layout.group_size() > 1 ? 2 * time * (layout.head_dim + layout.value_dim) : 0;
    const auto per_head = static_cast<double>(dq + dk_and_dv + 4 * time);
    return static_cast<int64_t>(std::min(per_head * static_cast<double>(batch * layout.heads), 0x1p60));
  }
};

// Only Hopper has a backward pass for all of these; Ampere's ends at 128.
inline bool has_cudnn_kernels(int64_t head_dim, int64_t value_dim) {
  if (head_dim % 8 != 0 || value_dim % 8 != 0) return false;
  return std::max(head_dim, value_dim) <= (head_dim == value_dim ? 256 : 128) || (head_dim == 192 && value_dim == 128);
}

// Whether cuDNN has that backward pass for the GPU in use, which the CUDA back end must have opened.
bool has_cudnn_backward(const HeadLayout& layout);

// Nothing if cuDNN does not take this attention. It would need the number of documents on the host.
inline std::optional<CudnnShape> cudnn_shape(int64_t batch, int64_t time, const HeadLayout& layout, DType type,
                                             const AttentionMask& mask) {
  const int64_t length = mask.chunk > 0 ? std::min(mask.chunk, time) : time;
  if (type != DType::bf16 || mask.document_starts || length < 2 || time % length != 0 ||
      !has_cudnn_kernels(layout.head_dim, layout.value_dim)) {
    return std::nullopt;
  }
  return CudnnShape{batch * (time / length), length, layout, mask.window < length ? mask.window : 0};
}

}  // namespace lathe::cuda
