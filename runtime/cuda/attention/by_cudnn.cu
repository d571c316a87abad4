#include "runtime/cuda/attention/by_cudnn.h"

#include "runtime/cuda/attention/cudnn_attention.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"

namespace lathe::cuda {
namespace {

// lse holds the sums of exp(logit - max logit) so far.
__global__ void __launch_bounds__(kBlockThreads) log_sum_kernel(float* lse, const float* max_logits, int64_t count) {
  const int64_t i = grid_thread();
  if (i < count) lse[i] = max_logits[i] + logf(lse[i]);
}

// The view [B, chunks, H, chunk] of x [B, H, T]. cuDNN stores it in that order.
Tensor by_chunk(const Tensor& x, const CudnnShape& shape) {
  return x.reshaped({x.size(0), x.size(1), -1, shape.time}).transposed(1, 2);
}

// Brings x [B, H, T] from cuDNN's order into ours.
void join_chunks(const Tensor& x, const CudnnShape& shape) {
  if (!x || shape.time == x.size(2)) return;
  const Tensor view = by_chunk(x, shape);
  copy_into(view, cloned(x).reshaped(view.shape()));
}

bool may_use_cudnn(const CudnnShape& shape, AttentionPass pass) {
  if (!is_forward(pass) && !has_cudnn_backward(shape.layout)) return false;
  // A long window that is off by one key would hide in the rounding, so a short one must pass too.
  const CudnnShape short_window{1, 256, shape.layout, 8};
  if (shape.window > short_window.window && !may_use(FastPath::cudnn_attention, short_window.key(pass))) return false;
  return may_use(FastPath::cudnn_attention, shape.key(pass));
}

}  // namespace

bool has_cudnn_backward(const HeadLayout& layout) {
  const int generation = properties().major;
  return layout.head_dim <= 128 || (generation != 8 && generation != 12);
}

std::optional<CudnnShape> cudnn_shape(const AttentionArgs& args) {
  const HeadLayout layout{args.q.size(2), args.k.size(2), args.q.size(3), args.v.size(3)};
  const int64_t width = layout.width();
  if (args.q.stride(1) != width || args.k.stride(1) != width || args.v.stride(1) != width) return std::nullopt;
  return cudnn_shape(args.q.size(0), args.q.size(1), layout, args.q.dtype(), args.mask);
}

bool forward_by_cudnn(const AttentionArgs& args, AttentionPass backward_pass) {
  const std::optional<CudnnShape> shape = cudnn_shape(args);
  const AttentionPass pass = args.max_logits ? AttentionPass::forward_with_max_logits : AttentionPass::forward;
  if (!shape || !may_use_cudnn(*shape, pass)) return false;
  // The backward pass has its self-test now, before the activations fill the memory.
  if (Tape::active() != nullptr) may_use_cudnn(*shape, backward_pass);
  cudnn_attention_forward(*shape, args);
  if (args.max_logits) {
    launch("attention_log_sum", log_sum_kernel, grid_for(args.lse.numel()), kBlockThreads, 0, args.lse.data<float>(),
           args.max_logits.data<float>(), args.lse.numel());
  }
  join_chunks(args.lse, *shape);
  join_chunks(args.max_logits, *shape);
  return true;
}

bool backward_by_cudnn(const AttentionArgs& args, const AttentionGradients& gradients, AttentionPass pass) {
  const std::optional<CudnnShape> shape = cudnn_shape(args);
  if (!shape || !may_use_cudnn(*shape, pass)) return false;
  AttentionArgs reordered = args;
  reordered.lse = contiguous(by_chunk(args.lse, *shape));
  cudnn_attention_backward(*shape, reordered, gradients, pass);
  return true;
}

}  // namespace lathe::cuda
