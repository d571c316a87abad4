// Products that do a neighbouring pass in cuBLASLt's epilogue, which saves its trip to memory. cuBLASLt has none for
// SwiGLU.
#include <algorithm>
#include <initializer_list>

#include "runtime/cuda/activation.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/cuda/matmul/gemm.h"
#include "runtime/tensor_math.h"

namespace lathe::cuda {
namespace {

// Rows must be aligned to 16 bytes, and a single one has no transposed layout. fp32 is left out, as the library's GELU
// is good only to about bf16.
bool suit_epilogues(std::initializer_list<const Tensor*> operands) {
  const Tensor& first = **operands.begin();
  return first.dtype() == DType::bf16 && first.size(0) > 1 && std::ranges::all_of(operands, [](const Tensor* x) {
           return !*x || (reinterpret_cast<uintptr_t>(x->raw()) % 16 == 0 && x->size(-1) % 8 == 0);
         });
}

}  // namespace

// None of these is used on a batch-invariant GPU, where the choice must not depend on where a shard puts the weights.

void CudaDevice::activated_linear(const ActivatedLinear& args) {
  const auto apart = [&] { Device::activated_linear(args); };
  if (args.activation != Activation::gelu || batch_invariant_ ||
      !suit_epilogues({&args.x, &args.weight, &args.bias, &args.y, &args.h})) {
    return apart();
  }
  const auto fused = [&] {
    return fused_gemm(args.y, args.x, args.weight.transposed(), {.bias = args.bias}, {FastPath::gelu_epilogue, args.h});
  };
  fuse_if_faster(FastPath::gelu_epilogue, {args.bias ? 1 : 0}, args.y, args.x, args.bias ? "bias and GELU" : "GELU",
                 fused, apart);
}

// GELU's gradient goes to scratch, and h stays as it is. The epilogue may not write over its input, and timing repeats.
SummedGradient CudaDevice::activated_linear_backward(const ActivatedLinearBackward& args) {
  if (args.activation != Activation::gelu) return Device::activated_linear_backward(args);
  SummedGradient dh{args.scratch};
  const auto apart = [&] {
    matmul(dh.values, args.dy, args.next_weight, {});
    if (args.wants_partial_sums) {
      dh.partial_sums = gelu_gradient_and_sums(dh.values, args.h);
    } else {
      activation_backward(dh.values, dh.values, args.h, Activation::gelu);
    }
  };
  // The sums take a pass of their own here, which the clock must see.
  const auto fused = [&] {
    if (!fused_gemm(dh.values, args.dy, args.next_weight, {}, {FastPath::gelu_gradient_epilogue, args.h})) return false;
    if (args.wants_partial_sums) dh.partial_sums = reduced(dh.values, Reduction::sum, 0);
    return true;
  };
  if (batch_invariant_ || !suit_epilogues({&args.dy, &args.next_weight, &args.h, &args.scratch})) {
    apart();
  } else {
    fuse_if_faster(FastPath::gelu_gradient_epilogue, {}, dh.values, args.dy,
                   args.wants_partial_sums ? "GELU's gradient and its sums" : "GELU's gradient", fused, apart);
  }
  return dh;
}

}  // namespace lathe::cuda
