// General differentiable ops, for writing a new layer without writing a kernel. See also elementwise.h.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/tensor.h"
#include "runtime/weights.h"

namespace lathe {

// A parameter as a tensor, whose gradient flows to the parameter. It is a copy, since ops may save it for the
// backward pass while the block's weights are released.
Tensor use(const Param& param);

// These broadcast as NumPy does. The result has a's type.
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& x, float factor);
Tensor operator-(const Tensor& a, const Tensor& b);

// [m, k] x [k, n], or both with one batch dimension.
Tensor matmul(const Tensor& a, const Tensor& b);

Tensor sigmoid(const Tensor& x);

// Over the last dimension.
Tensor softmax(const Tensor& x);
// x / (sum(x) + 1e-20), for x >= 0.
Tensor normalize_sum(const Tensor& x);
// fp32, with that dimension kept with size 1.
Tensor log_sum_exp(const Tensor& x);

// Over one dimension, which is kept with size 1. The result has x's type.
Tensor sum(const Tensor& x, int dim);
// Over everything, as an fp32 scalar.
Tensor sum(const Tensor& x);

Tensor cast(const Tensor& x, DType type);

// Joins tensors that differ only in their last dimension, along it.
Tensor concat(const std::vector<Tensor>& parts);

// Views. reshape copies if x is not contiguous.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor transpose(const Tensor& x, int first = -2, int second = -1);
Tensor slice(const Tensor& x, int dim, int64_t begin, int64_t end);

}  // namespace lathe
