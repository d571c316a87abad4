// Matmuls by cuBLASLt.
#pragma once

#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/fp8.h"
#include "runtime/kernels.h"

namespace lathe::cuda {

// Kernels::matmul, for at most 65,535 matrices. It ignores `symmetric` and the triangles.
void gemm(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options);

// An epilogue is what the library does to the result before storing it. With p = a b + options.bias:
//
//   bias_epilogue            out = p
//   gelu_epilogue            out = gelu(p), and operand = p
//   gelu_gradient_epilogue   out = p gelu'(operand)
//
// For GELU the operand is laid out like out, in other memory. If the library has no algorithm, this calls
// report_refusal(), computes nothing and returns false.
bool fused_gemm(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options, FastPath epilogue,
                const Tensor& operand = {});

// The codes and scales of a [m, k] and b [n, k].
struct Fp8Matmul {
  Fp8Factor a;
  Fp8Factor b;
  bool b_in_squares;
};

// out [m, n] = a b' + beta out + bias, all aligned to 16 bytes. It fails as fused_gemm does.
bool fp8_gemm(const Tensor& out, const Fp8Matmul& factors, const MatmulOptions& options);

// Computes the matmul of `a` into `out`, followed by the pass that `pass` names. It calls `fused` if the path passes
// its self-test and, for a large matmul, is timed faster (fast_paths/choices.h). Otherwise it calls `unfused`. Both
// must be safe to repeat.
void fuse_if_faster(FastPath path, const Variant& variant, const Tensor& out, const Tensor& a, const char* pass,
                    FunctionRef<bool()> fused, FunctionRef<void()> unfused);

}  // namespace lathe::cuda
