// What the ops share.
#pragma once

#include <string_view>

#include "runtime/base/require.h"
#include "runtime/device.h"
#include "runtime/profile.h"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"

namespace lathe {

// Checks that x is a non-empty floating-point tensor, and returns it contiguous.
Tensor activations(std::string_view op, const Tensor& x);

// The same, and checks that x has the device and type of the weights and a last dimension of `width`.
Tensor activations(std::string_view op, const Tensor& x, const Param& param, int64_t width);

// The same for a packed projection [B, T, layout.width()].
Tensor packed_heads(std::string_view op, const Tensor& qkv, const HeadLayout& layout);

// Checks that ids are contiguous int32 on `device`, and returns them flat.
Tensor flat_ids(std::string_view op, const Tensor& ids, const Device& device);

// Of multiplying x's rows by a matrix with `columns` columns.
inline double matmul_flops(const Tensor& x, int64_t columns) {
  return 2 * static_cast<double>(x.numel()) * static_cast<double>(columns);
}

// Whether an op may write its result over x.
inline bool is_reusable(const Tensor& x) { return x.is_unique() && x.is_contiguous(); }

// For a kernel that can only add: the gradient, zeroed if this is its first use in the step.
Tensor gradient_to_add_to(const Param& param);

}  // namespace lathe
