// The parts of `linear` that the ops which contain one use too.
#pragma once

#include <string_view>

#include "runtime/ops/layers.h"

namespace lathe {

// Checks x [..., in] against a weight [out, in], and returns it contiguous.
Tensor linear_input(std::string_view op, const Tensor& x, const Param& weight);

// Writes the gradients of the weight and the bias, from the output's gradient and the input. Both are contiguous.
void differentiate_params(const LinearParams& params, const SummedGradient& dy, const Tensor& x);
// The bias's alone, if there is one.
void differentiate_bias(const Param& bias, const SummedGradient& dy);

// `linear` for a weight that is_fp8(), with a result of this type.
Tensor fp8_linear(DType type, const Tensor& x, const LinearParams& params);

}  // namespace lathe
