// cuBLAS chooses its algorithm, and so its rounding, by the size of a batch and by how its operands are aligned. Both
// vary with what a rank owns. Device::set_batch_invariant() therefore hands it one matrix at a time, fully aligned.
#pragma once

#include <cstdint>

#include "runtime/tensor.h"
#include "runtime/tensor_math.h"

namespace lathe::cuda {

inline Tensor empty_with_strides_of(const Tensor& x) {
  int64_t extent = 1;
  for (int dim = 0; dim < x.dims(); ++dim) extent += (x.size(dim) - 1) * x.stride(dim);
  return Tensor::empty(x.device(), {extent}, x.dtype()).strided(x.shape(), x.strides());
}

// Returns x if it is absent or aligned to 256 bytes. Otherwise returns an aligned copy with the same strides.
inline Tensor realigned(const Tensor& x) {
  if (reinterpret_cast<uintptr_t>(x.raw()) % 256 == 0) return x;
  Tensor copy = empty_with_strides_of(x);
  copy_into(copy, x);
  return copy;
}

// Lets `update` read and write realigned(x), and leaves the result in x.
template <class Update>
void update_realigned(const Tensor& x, const Update& update) {
  const Tensor aligned = realigned(x);
  update(aligned);
  if (aligned.raw() != x.raw()) copy_into(x, aligned);
}

}  // namespace lathe::cuda
