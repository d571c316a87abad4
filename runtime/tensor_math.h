// Checked maths on tensors, for gradients and optimizer rules. Only cloned and contiguous are recorded on a tape.
#pragma once

#include <cstdint>

#include "runtime/kernels.h"
#include "runtime/tensor.h"

namespace lathe {

// Floating-point views of any strides; the source broadcasts and converts.
void copy_into(const Tensor& destination, const Tensor& source);
void fill(const Tensor& destination, float value);
// out = a + b, and out = a * b * factor. out may be a or b.
void add_into(const Tensor& out, const Tensor& a, const Tensor& b);
void multiply_into(const Tensor& out, const Tensor& a, const Tensor& b, float factor = 1);
// out = x * factor. out may be x.
void scale_into(const Tensor& out, const Tensor& x, float factor);

// A new contiguous tensor with x's values.
Tensor cloned(const Tensor& x);
// x itself if it is already contiguous and of that type, else a copy.
Tensor contiguous(const Tensor& x, DType type);
inline Tensor contiguous(const Tensor& x) { return contiguous(x, x.dtype()); }

// See Kernels::matmul.
void matmul_into(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options = {});
// The same into a new tensor of a's type.
Tensor product(const Tensor& a, const Tensor& b, const MatmulOptions& options = {});

// Reduces dimensions first to last, inclusive, and keeps them with size 1. The result is fp32.
Tensor reduced(const Tensor& x, Reduction reduction, int first, int last);
inline Tensor reduced(const Tensor& x, Reduction reduction, int dim) { return reduced(x, reduction, dim, dim); }

// fp32 [count] holding 0, 1, 2, ...
Tensor arange(Device& device, int64_t count);

}  // namespace lathe
