#include "runtime/cpu/matmul/gemm.h"

#include <cblas.h>

#include <cstdlib>
#include <string_view>

#include "runtime/base/error.h"
#include "runtime/base/require.h"
#include "runtime/cpu/processor.h"

#ifdef LATHE_WITH_ONEDNN
#include <fmt/core.h>
#include <oneapi/dnnl/dnnl.h>
#endif

namespace lathe::cpu {
namespace {

bool onednn_has_amx() {
#ifdef LATHE_WITH_ONEDNN
  constexpr unsigned kNeeded = dnnl_cpu_isa_avx512_core_amx;  // later sets include its bits
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & kNeeded) == kNeeded;
#else
  return false;
#endif
}

}  // namespace

#ifdef LATHE_WITH_ONEDNN
bool has_onednn() { return true; }

std::string onednn_version() {
  const dnnl_version_t& version = *dnnl_version();
  return fmt::format("{}.{}.{}", version.major, version.minor, version.patch);
}
#else
bool has_onednn() { return false; }
std::string onednn_version() { return "not in this build"; }
#endif

GemmLibrary default_gemm_library(std::string_view instructions, bool with_onednn, bool with_amx) {
  if (instructions == "AVX2" || (instructions == "AVX-512" && !with_amx)) return GemmLibrary::builtin;
  return with_onednn ? GemmLibrary::onednn : GemmLibrary::cblas;
}

GemmLibrary best_gemm_library() {
  const char* const variable = std::getenv("LATHE_CPU_GEMM");
  const std::string_view wanted = variable != nullptr ? variable : "";
  if (wanted.empty()) return default_gemm_library(instruction_set(), has_onednn(), onednn_has_amx());
  if (wanted == "builtin") return GemmLibrary::builtin;
  if (wanted == "cblas") return GemmLibrary::cblas;
  if (wanted == "onednn" && has_onednn()) return GemmLibrary::onednn;
  reject("the environment's LATHE_CPU_GEMM = {} is not in this build; use builtin{} or cblas, or unset it", wanted,
         has_onednn() ? ", onednn" : "");
}

void run_gemm([[maybe_unused]] GemmLibrary library, const Gemm& gemm) {
  const auto& [m, n, k, alpha, a, b, beta, c, c_pitch] = gemm;
#ifdef LATHE_WITH_ONEDNN
  if (library == GemmLibrary::onednn || library == GemmLibrary::onednn_primitive) {
    const dnnl_status_t status = dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, alpha, a.data,
                                            a.pitch, b.data, b.pitch, beta, c, c_pitch);
    if (status != dnnl_success) throw OutOfMemory("oneDNN ran out of host memory; lower train.micro_batch_size");
    return;
  }
#endif
  const auto size = [](int64_t x) { return static_cast<blasint>(x); };
  const auto form = [](const GemmInput& x) { return x.transposed ? CblasTrans : CblasNoTrans; };
  cblas_sgemm(CblasRowMajor, form(a), form(b), size(m), size(n), size(k), alpha, a.data, size(a.pitch), b.data,
              size(b.pitch), beta, c, size(c_pitch));
}

}  // namespace lathe::cpu
