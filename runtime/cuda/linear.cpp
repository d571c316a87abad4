// Matmuls that do GELU, or its gradient, in cuBLASLt's epilogue. That saves a pass over memory. cuBLASLt has no
// epilogue for SwiGLU.
#include <algorithm>
#include <initializer_list>

#include "runtime/cuda/activation.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/cuda/matmul/gemm.h"
#include "runtime/tensor_math.h"

namespace lathe::cuda {
namespace {

// Rows must be aligned to 16 bytes, and there must be several, because a single row has no transposed layout. fp32 is
// excluded, because the library's GELU has only about bf16's accuracy.
bool suit_epilogues(std::initializer_list<const Tensor*> operands) {
  const Tensor& first = **operands.begin();
  return first.dtype() == DType::bf16 && first.size(0) > 1 && std::ranges::all_of(operands, [](const Tensor* x) {
           return !*x || (reinterpret_cast<uintptr_t>(x->raw()) % 16 == 0 && x->size(-1) % 8 == 0);
         });
}

}  // namespace

// A batch-invariant GPU uses no epilogue, because the choice would depend on how a parameter shard aligns the weights.

void CudaDevice::activated_linear(const ActivatedLinear& args) {
  const auto unfused = [&] { Device::activated_linear(args); };
  if (args.activation != Activation::gelu || batch_invariant_ ||
      !suit_epilogues({&args.x, &args.weight, &args.bias, &args.y, &args.h})) {
    return unfused();
  }
  const auto fused = [&] {
    return fused_gemm(args.y, args.x, args.weight.transposed(), {.bias = args.bias}, FastPath::gelu_epilogue, args.h);
  };
  fuse_if_faster(FastPath::gelu_epilogue, {args.bias ? 1 : 0}, args.y, args.x, args.bias ? "bias and GELU" : "GELU",
                 fused, unfused);
}

// GELU's gradient goes to scratch, not to h: the epilogue cannot overwrite its input, and timing repeats the call.
SummedGradient CudaDevice::activated_linear_backward(const ActivatedLinearBackward& args) {
  if (args.activation != Activation::gelu) return Device::activated_linear_backward(args);
  SummedGradient dh{args.scratch};
  const auto unfused = [&] {
    matmul(dh.values, args.dy, args.next_weight, {});
    if (args.wants_partial_sums) {
      dh.partial_sums = gelu_gradient_and_sums(dh.values, args.h);
    } else {
      activation_backward(dh.values, dh.values, args.h, Activation::gelu);
    }
  };
  // With the epilogue the sums need a pass of their own, which the timing must include.
  const auto fused = [&] {
    if (!fused_gemm(dh.values, args.dy, args.next_weight, {}, FastPath::gelu_gradient_epilogue, args.h)) return false;
    if (args.wants_partial_sums) dh.partial_sums = reduced(dh.values, Reduction::sum, 0);
    return true;
  };
  if (batch_invariant_ || !suit_epilogues({&args.dy, &args.next_weight, &args.h, &args.scratch})) {
    unfused();
  } else {
    fuse_if_faster(FastPath::gelu_gradient_epilogue, {}, dh.values, args.dy,
                   args.wants_partial_sums ? "GELU's gradient and its sums" : "GELU's gradient", fused, unfused);
  }
  return dh;
}

}  // namespace lathe::cuda
