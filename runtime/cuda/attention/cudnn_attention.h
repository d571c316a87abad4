// Attention by cuDNN, which has tuned kernels for each card. The library is loaded on first use, and compiles its
// kernels with NVRTC. Every function here throws InputError, with the fix, if this build or the machine lacks a part.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/cudnn_shape.h"

namespace lathe::cuda {

// "1.35.1", "9.19.0" and "13.0".
std::string cudnn_front_end_version();
std::string cudnn_version();
std::string nvrtc_version();

// The two passes over a packed bf16 projection that is aligned to 16 bytes. `shape` gives the sizes and the mask, and
// lse and max_logits are [shape.batch, H, shape.time]. The first call for a shape builds a plan, which takes a second
// or two, and throws if cuDNN has no kernel for it.
//
// With max_logits, lse receives the sum of exp(logit - max logit): before 9.21, cuDNN cannot give the log-sum too.
void cudnn_attention_forward(const CudnnShape& shape, const AttentionArgs& args);
void cudnn_attention_backward(const CudnnShape& shape, const AttentionArgs& args, const AttentionGradients& gradients,
                              AttentionPass pass);

// Describes a card that this machine need not have.
struct DescribedCard {
  int architecture;        // such as 90
  std::string properties;  // in cuDNN's JSON
};

// Builds the same plan on that card, and returns its workspace in bytes. The library hands the compiled kernels to
// whatever libcuda.so.1 it finds.
int64_t build_cudnn_plan(const CudnnShape& shape, AttentionPass pass, const DescribedCard& card);

}  // namespace lathe::cuda
