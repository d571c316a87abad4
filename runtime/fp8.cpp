#include "runtime/fp8.h"

#include "runtime/base/integer.h"
#include "runtime/device.h"

namespace lathe {
namespace {

Tensor rounded(Fp8Cast cast, Fp8Factor Fp8Cast::* factor) {
  Tensor result = (cast.*factor).rounded = empty_like(cast.x);
  cast.x.device().fp8_cast(cast);
  return result;
}

}  // namespace

Fp8Factor empty_fp8_codes(Device& device, int64_t lines, int64_t depth, bool in_squares) {
  const int64_t blocks = ceil_div(depth, kFp8Block);
  return {.codes = Tensor::empty(device, {round_up(lines, kFp8Padding), round_up(depth, kFp8Padding)}, DType::u8),
          .scales = in_squares ? Tensor::zeros(device, {ceil_div(lines, kFp8Block), round_up(blocks, 4)})
                               : Tensor::empty(device, {blocks, round_up(lines, kFp8Padding)})};
}

Tensor fp8_by_rows(const Tensor& x) { return rounded({.x = x}, &Fp8Cast::rows); }

Tensor fp8_by_columns(const Tensor& x, const Tensor& offsets) {
  return rounded({.x = x, .offsets = offsets}, &Fp8Cast::columns);
}

Tensor fp8_by_squares(const Tensor& x) { return rounded({.x = x, .in_squares = true}, &Fp8Cast::rows); }

void Kernels::fp8_linear(const Tensor& y, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  matmul(y, fp8_by_rows(x), transposed_matrix(fp8_by_squares(weight)), {.bias = bias});
}

void Kernels::fp8_linear_backward(const Fp8LinearBackward& args) {
  if (args.dx) matmul(args.dx, fp8_by_rows(args.dy), fp8_by_squares(args.weight), {});
  if (!args.dweight.tensor) return;
  matmul(args.dweight.tensor, transposed_matrix(fp8_by_columns(args.dy)), fp8_by_columns(args.x),
         {.beta = args.dweight.accumulate ? 1.0f : 0.0f});
}

}  // namespace lathe
