// One Kronecker factor of PSGD's preconditioner, for a batch of preconditioner blocks. See rules/kron.cpp.
#pragma once

#include "runtime/kernels.h"
#include "runtime/tensor.h"

namespace lathe {

// Written for the left side. The right side does the same to the transposes.
struct KronFactor {
  Tensor q;  // upper-triangular [n, k, k]; or a diagonal, as [n, k, 1] on the left and [n, 1, k] on the right
  Side side;
  bool triangular;

  // To `scale` times the identity.
  void reset(float scale) const;
  // Q x, and Q' x, as new tensors.
  Tensor times(const Tensor& x) const;
  Tensor transposed_times(const Tensor& x) const;
  // x = inverse(Q') x.
  void solve(const Tensor& x) const;

  // One step of relative gradient descent, with T1 = a a' and T2 = b b', at each block's `lr` [n, 1, 1]:
  //   Q = Q - lr / bound(T1 + T2) triu(T1 - T2) Q
  void fit(const Tensor& a, const Tensor& b, const Tensor& lr) const;
};

}  // namespace lathe
