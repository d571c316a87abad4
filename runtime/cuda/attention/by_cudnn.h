// Hands attention to cuDNN if it takes the sizes and the mask, and has passed its self-test for them.
#pragma once

#include <optional>

#include "runtime/cudnn_shape.h"

namespace lathe::cuda {

// Nothing unless q, k and v are views of one packed projection, which is what the plans are made for.
std::optional<CudnnShape> cudnn_shape(const AttentionArgs& args);

// These return false if they leave the work to the caller. The arrays must be aligned to 16 bytes.
bool forward_by_cudnn(const AttentionArgs& args, AttentionPass backward_pass);
bool backward_by_cudnn(const AttentionArgs& args, const AttentionGradients& gradients, AttentionPass pass);

}  // namespace lathe::cuda
