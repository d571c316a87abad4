// Matrix products by cuBLASLt.
#pragma once

#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/kernels.h"

namespace lathe::cuda {

// Kernels::matmul, for at most 65,535 matrices, without regard to `symmetric` or to triangles.
void gemm(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options);

// What the library does to the product p, with options.bias added, before it stores it:
//
//   bias_epilogue            out = p
//   gelu_epilogue            out = gelu(p), and operand = p
//   gelu_gradient_epilogue   out = p gelu'(operand)
//
// For GELU the operand is laid out like out, in other memory.
struct Epilogue {
  FastPath kind;
  Tensor operand{};
};

// If the library declines, this reports that, does nothing and returns false.
bool fused_gemm(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options,
                const Epilogue& epilogue);

// Does the product of `a` into `out`, and the pass of that name: `fused` if the path is sound and, for a large product,
// faster by the clock (choices.h); otherwise `apart`. Both must bear being repeated.
void fuse_if_faster(FastPath path, const Variant& variant, const Tensor& out, const Tensor& a, const char* pass,
                    FunctionRef<bool()> fused, FunctionRef<void()> apart);

}  // namespace lathe::cuda
