// Applies an activation, or its gradient, to one tile on the calling thread.
#pragma once

#include <cstdint>

#include "runtime/cpu/values.h"
#include "runtime/kernels.h"

namespace lathe::cpu {

struct ActivationInput {
  MatrixView x;
  int64_t up_offset;  // if gated: the elements from a gate to its `up` value, in x and in dx
  Activation activation;
};

// y and dy are [rows, cols]. dx may be x.
void activate_tile(MatrixView y, const ActivationInput& input, int64_t rows, int64_t cols);
void differentiate_tile(MatrixView dx, MatrixView dy, const ActivationInput& input, int64_t rows, int64_t cols);

}  // namespace lathe::cpu
