// The one door to the library's matrix product.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lathe::cpu {

enum class GemmLibrary : uint8_t {
  onednn,
  cblas,
  builtin,           // our own kernel
  onednn_primitive,  // oneDNN's matmul, which has the processor's bf16 instructions
};

// The fastest on an instruction_set(), by the figures in docs/performance.md.
GemmLibrary default_gemm_library(std::string_view instructions, bool with_onednn);
// For fp32: what LATHE_CPU_GEMM names, or else the default for this processor and build.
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

// By oneDNN or CBLAS. Call inside a task of parallel_for, which keeps the library on the calling thread: with threads
// of its own it would give other bits. Returns false if the library ran out of memory.
[[nodiscard]] bool run_gemm(GemmLibrary library, const Gemm& gemm);

}  // namespace lathe::cpu
