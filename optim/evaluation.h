// The *evaluation weights* are those that validation, sampling and export use. Under weight_ema or a schedule-free rule
// they are not the weights that train, but lie on the line through those and one slot.
#pragma once

#include "runtime/tensor.h"

namespace lathe {

// evaluation weights = slot + weights_share (p - slot), from the first update on
struct Evaluation {
  const char* slot;  // fp32, with an element for each weight
  float weights_share;
};

// Replaces `weights` by their evaluation weights. The tensors have one shape.
void form_evaluation_weights(const Evaluation& evaluation, const Tensor& weights, const Tensor& slot);

}  // namespace lathe
