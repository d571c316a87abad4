#include "runtime/cuda/driver/libraries.h"

#include <fmt/core.h>

#include <stdexcept>

#include "runtime/base/error.h"
#include "runtime/cuda/attention/cudnn_attention.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/driver/imports.h"
#include "runtime/cuda/matmul/cutlass.h"

namespace lathe::cuda {
namespace {

template <class Functions, class GetProperty>
std::string version_of(GetProperty Functions::* get_property) {
  const auto part = [&](libraryPropertyType which) {
    int number = 0;
    check((imported<Functions>().*get_property)(which, &number), "reading a version");
    return number;
  };
  return fmt::format("{}.{}.{}", part(MAJOR_VERSION), part(MINOR_VERSION), part(PATCH_LEVEL));
}

Library library(const char* name, std::string (*version)()) {
  try {
    return {name, version()};
  } catch (const InputError& error) {
    return {name, std::string("not found: ") + error.what()};
  }
}

}  // namespace

void check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) check(cudaErrorMemoryAllocation, what);
  throw std::runtime_error(
      fmt::format("cuBLAS error in {}: {}", what, imported<BlasLt>().cublasLtGetStatusString(status)));
}

void check(cusolverStatus_t status, const char* what) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  if (status == CUSOLVER_STATUS_ALLOC_FAILED) check(cudaErrorMemoryAllocation, what);
  throw std::runtime_error(fmt::format("cuSOLVER error in {}: status {}", what, static_cast<int>(status)));
}

// This loads the library again, because imported<BlasLt>() would keep an earlier success.
void check_required_libraries() { const BlasLt functions; }

std::string blas_lt_version() { return version_of(&BlasLt::cublasLtGetProperty); }

std::vector<Library> library_versions() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "reading the driver's version");
  return {{"CUDA driver", driver > 0 ? version_text(driver) : "not found"},
          {"CUDA runtime", version_text(CUDART_VERSION)},
          library("cuBLASLt", blas_lt_version),
          library("cuBLAS", [] { return version_of(&Blas::cublasGetProperty); }),
          library("cuSOLVER", [] { return version_of(&Solver::cusolverGetProperty); }),
          library("cuDNN", cudnn_version),
          library("cuDNN front end", cudnn_front_end_version),
          library("NVRTC", nvrtc_version),
          library("CUTLASS", cutlass_version)};
}

}  // namespace lathe::cuda
