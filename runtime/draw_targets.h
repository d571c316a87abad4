#pragma once

#include "runtime/kernels.h"

namespace lathe {

// Overwrites each row's target with the first token at which the running sum of its softmax passes draws[row].
void draw_targets(const CrossEntropy& args, const Tensor& draws);

}  // namespace lathe
