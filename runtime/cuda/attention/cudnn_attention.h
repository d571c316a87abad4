// Attention by cuDNN, which has tuned kernels for each card. The library is loaded on first use, and compiles its
// kernels with NVRTC. Every function here throws InputError, with the fix, if this build or the machine lacks a part.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/kernels.h"

namespace lathe::cuda {

// "1.35.1", "9.19.0" and "13.0".
std::string cudnn_front_end_version();
std::string cudnn_version();
std::string nvrtc_version();

// unordered_backward needs less memory, but adds with atomics, so its last bits vary.
enum class AttentionPass : uint8_t { forward, backward, unordered_backward };

inline HeadLayout layout_of(const AttentionArgs& args) { return {args.q.size(2), args.k.size(2), args.q.size(3)}; }

// Kernels::attention_forward and attention_backward, for the causal mask only. q, k and v must be views of one packed
// bf16 projection that is aligned to 16 bytes. The first call for a shape builds a plan, which takes a second or two,
// and throws if cuDNN has no kernel for it.
void cudnn_attention_forward(const AttentionArgs& args);
void cudnn_attention_backward(const AttentionArgs& args, const AttentionGradients& gradients, AttentionPass pass);

// Describes a card that this machine need not have.
struct DescribedCard {
  int architecture;        // such as 90
  std::string properties;  // in cuDNN's JSON
};

// Builds the same plan for qkv [B, T, width] on that card, and returns its workspace in bytes. The library hands the
// compiled kernels to whatever libcuda.so.1 it finds.
int64_t build_cudnn_plan(int64_t batch, int64_t time, const HeadLayout& layout, AttentionPass pass,
                         const DescribedCard& card);

}  // namespace lathe::cuda
