// A linear layer's three matmuls on fp8 tensor cores. cuBLASLt wants both factors contiguous along the summed axis, so
// the casts write the transposes too.
#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/matmul/gemm.h"
#include "runtime/fp8.h"
#include "runtime/tensor_math.h"

namespace lathe::cuda {
namespace {

enum class Wanted : uint8_t { rows, columns, both };

Fp8Cast encoded(const Tensor& x, Wanted wanted, bool in_squares = false) {
  Fp8Cast cast{.x = x, .in_squares = in_squares};
  if (wanted != Wanted::columns) cast.rows = empty_fp8_codes(x.device(), x.size(0), x.size(1), in_squares);
  if (wanted != Wanted::rows) cast.columns = empty_fp8_codes(x.device(), x.size(1), x.size(0), in_squares);
  x.device().fp8_cast(cast);
  return cast;
}

// out = (or +=) a b' + bias. If the library refuses, this computes nothing and returns false.
bool multiply(const GradientTarget& out, const Fp8Matmul& factors, const Tensor& bias, bool batch_invariant) {
  const Tensor& result = out.tensor;
  const Shape padded{factors.a.codes.size(0), factors.b.codes.size(0)};
  const auto is_aligned = [](const Tensor& x) { return reinterpret_cast<uintptr_t>(x.raw()) % 16 == 0; };
  if (!batch_invariant && result.shape() == padded && is_aligned(result) && is_aligned(bias)) {
    return fp8_gemm(result, factors, {.beta = out.accumulate ? 1.0f : 0.0f, .bias = bias});
  }
  const Tensor buffer = Tensor::empty(result.device(), padded);
  if (!fp8_gemm(buffer, factors, {})) return false;
  const Tensor sums = buffer.sliced(0, 0, result.size(0)).sliced(1, 0, result.size(1));
  const Tensor& addend = out.accumulate ? result : bias;
  addend ? add_into(result, sums, addend) : copy_into(result, sums);
  return true;
}

}  // namespace

void CudaDevice::fp8_linear(const Tensor& y, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const bool is_done = may_use(FastPath::fp8_products) &&
                       multiply({y}, {encoded(x, Wanted::rows).rows, encoded(weight, Wanted::rows, true).rows, true},
                                bias, batch_invariant_);
  if (!is_done) Device::fp8_linear(y, x, weight, bias);
}

void CudaDevice::fp8_linear_backward(const Fp8LinearBackward& args) {
  Fp8LinearBackward undone = args;
  if (may_use(FastPath::fp8_products)) {
    const Fp8Cast dy = encoded(args.dy, Wanted::both);
    if (args.dx && multiply({args.dx}, {dy.rows, encoded(args.weight, Wanted::columns, true).columns, true}, {},
                            batch_invariant_)) {
      undone.dx = {};
    }
    if (args.dweight.tensor &&
        multiply(args.dweight, {dy.columns, encoded(args.x, Wanted::columns).columns, false}, {}, batch_invariant_)) {
      undone.dweight = {};
    }
  }
  Device::fp8_linear_backward(undone);
}

}  // namespace lathe::cuda
