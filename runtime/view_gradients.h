// How views and copies of a tracked tensor stay on the tape.
#pragma once

#include "runtime/tape.h"
#include "runtime/tensor_math.h"

namespace lathe {

inline Tensor untracked(Tensor x) {
  x.set_variable({});
  return x;
}

// Returns `view`. If the active tape tracks x, the view's gradient dy gives x back(dy, x's shape). Ops take many views
// that no gradient ever reaches, and those cost the backward pass nothing.
template <class Back>
Tensor carry_gradient(const Tensor& x, Tensor view, Back back) {
  if (Tape* tape = x.variable().tape != 0 ? Tape::active() : nullptr; tape != nullptr && tape->tracks(x)) {
    tape->record({&x}, {}, {&view},
                 [back, shape = x.shape()](Backward& pass) { pass.give(0, back(pass.take(), shape)); });
  }
  return view;
}

// The gradient of a broadcast is a sum over the dimensions that were stretched.
inline Tensor summed_to(Tensor gradient, const Shape& shape) {
  for (int dim = -gradient.dims(); dim < 0; ++dim) {
    const bool stretched = dim < -shape.dims() || shape[dim] == 1;
    if (stretched && gradient.size(dim) > 1) gradient = reduced(gradient, Reduction::sum, dim);
  }
  return gradient.reshaped(shape);
}

}  // namespace lathe
