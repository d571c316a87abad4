// Chooses the library for fp32 matmuls, and calls it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lathe::cpu {

enum class GemmLibrary : uint8_t {
  onednn,
  cblas,
  builtin,           // our own kernel
  onednn_primitive,  // oneDNN's matmul primitive, which uses the processor's bf16 instructions
};

// The library for an instruction_set(). `with_amx` says that oneDNN can use the processor's matrix unit, which our
// kernel cannot.
GemmLibrary default_gemm_library(std::string_view instructions, bool with_onednn, bool with_amx);
// The library that LATHE_CPU_GEMM names, or else the default for this processor and build.
GemmLibrary best_gemm_library();
bool has_onednn();
std::string onednn_version();

struct GemmInput {
  const float* data;
  int64_t pitch;    // between the rows as stored
  bool transposed;  // the factor is the transpose of what is stored
};

// c[m, n] = alpha a[m, k] b[k, n] + beta c. Sizes and pitches fit 32 bits.
struct Gemm {
  int64_t m;
  int64_t n;
  int64_t k;
  float alpha;
  GemmInput a;
  GemmInput b;
  float beta;
  float* c;
  int64_t c_pitch;
};

// Calls oneDNN or CBLAS. Call it inside a task of parallel_for, which keeps the library on the calling thread: the
// library's own threads would change the bits. Block signals first. Throws OutOfMemory if the library does not get its
// working memory.
void run_gemm(GemmLibrary library, const Gemm& gemm);

}  // namespace lathe::cpu
