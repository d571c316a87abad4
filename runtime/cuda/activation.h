#pragma once

#include "runtime/tensor.h"

namespace lathe::cuda {

// dy *= gelu'(x), for [N, F]. Returns the result's partial sums (see SummedGradient), from the same pass.
Tensor gelu_gradient_and_sums(const Tensor& dy, const Tensor& x);

}  // namespace lathe::cuda
