// Factorizations of batches of fp32 matrices [n, k, k], by LAPACK or cuSOLVER. They may wait for the device.
//
// Each input is first divided by its largest magnitude: the factors are the same, and squares cannot overflow.
// A failure is retried in fp64. If that fails too, the output keeps its old value. Either is reported with warn(),
// so no NaN comes out and nothing passes unnoticed.
#pragma once

#include <string_view>

#include "runtime/kernels.h"
#include "runtime/tensor.h"

namespace lathe {

// Columns of q = eigenvectors of symmetric s, largest eigenvalue first. A zero matrix gives the identity.
// `purpose` names the caller in warnings.
void eigenvectors_into(const Tensor& q, const Tensor& s, std::string_view purpose);

// q = the orthogonal factor of a's QR decomposition. Householder's method keeps it orthonormal when a is singular.
// Both may also be tall, [n, rows, k] with rows > k.
void orthogonal_factor_into(const Tensor& q, const Tensor& a, std::string_view purpose);

// In place on x [n, r, c], with upper-triangular u. left: x = inverse(u') x. right: x = x inverse(u).
void solve_triangular(const Tensor& x, const Tensor& u, Side side);

// Sets every matrix of x [n, r, c] to `value` on the diagonal and zero elsewhere.
void set_diagonal_matrix(const Tensor& x, float value);

// The diagonals of x [n, r, c], as a view [n, min(r, c)].
Tensor diagonal(const Tensor& x);

// x with each matrix divided by its largest magnitude; a zero matrix stays zero.
Tensor scaled_to_unit_max(const Tensor& x);

}  // namespace lathe
