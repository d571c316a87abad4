// The functions that we call in each of the libraries of libraries.h.
#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cusolverDn.h>

#include "runtime/cuda/driver/shared_library.h"

namespace lathe::cuda {

// NOLINTBEGIN(readability-identifier-naming)
struct BlasLt : SharedLibrary {
  BlasLt() : SharedLibrary("cublasLt", CUBLAS_VER_MAJOR) {}
  LATHE_IMPORT(cublasLtCreate);
  LATHE_IMPORT(cublasLtGetProperty);
  LATHE_IMPORT(cublasLtGetStatusString);
  LATHE_IMPORT(cublasLtMatmul);
  LATHE_IMPORT(cublasLtMatmulAlgoConfigGetAttribute);
  LATHE_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  LATHE_IMPORT(cublasLtMatmulDescCreate);
  LATHE_IMPORT(cublasLtMatmulDescDestroy);
  LATHE_IMPORT(cublasLtMatmulDescSetAttribute);
  LATHE_IMPORT(cublasLtMatmulPreferenceCreate);
  LATHE_IMPORT(cublasLtMatmulPreferenceDestroy);
  LATHE_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  LATHE_IMPORT(cublasLtMatrixLayoutCreate);
  LATHE_IMPORT(cublasLtMatrixLayoutDestroy);
  LATHE_IMPORT(cublasLtMatrixLayoutSetAttribute);
};

struct Blas : SharedLibrary {
  Blas() : SharedLibrary("cublas", CUBLAS_VER_MAJOR) {}
  LATHE_IMPORT(cublasCreate_v2);
  LATHE_IMPORT(cublasGetProperty);
  LATHE_IMPORT(cublasSetStream_v2);
  LATHE_IMPORT(cublasStrsmBatched);
};

struct Solver : SharedLibrary {
  Solver() : SharedLibrary("cusolver", CUSOLVER_VER_MAJOR) {}
  LATHE_IMPORT(cusolverGetProperty);
  LATHE_IMPORT(cusolverDnCreate);
  LATHE_IMPORT(cusolverDnSetStream);
  LATHE_IMPORT(cusolverDnSsyevd_bufferSize);
  LATHE_IMPORT(cusolverDnSsyevd);
  LATHE_IMPORT(cusolverDnDsyevd_bufferSize);
  LATHE_IMPORT(cusolverDnDsyevd);
  LATHE_IMPORT(cusolverDnSgeqrf_bufferSize);
  LATHE_IMPORT(cusolverDnSgeqrf);
  LATHE_IMPORT(cusolverDnDgeqrf_bufferSize);
  LATHE_IMPORT(cusolverDnDgeqrf);
  LATHE_IMPORT(cusolverDnSorgqr_bufferSize);
  LATHE_IMPORT(cusolverDnSorgqr);
  LATHE_IMPORT(cusolverDnDorgqr_bufferSize);
  LATHE_IMPORT(cusolverDnDorgqr);
};

// cuSOLVER has these from CUDA 12.6.2 on. They are imported separately, so that the rest works with an older library.
#if CUSOLVER_VERSION >= 11701
#define LATHE_HAS_BATCHED_SOLVER
struct BatchedSolver : SharedLibrary {
  BatchedSolver() : SharedLibrary("cusolver", CUSOLVER_VER_MAJOR) {}
  LATHE_IMPORT(cusolverDnCreateParams);
  LATHE_IMPORT(cusolverDnXsyevBatched_bufferSize);
  LATHE_IMPORT(cusolverDnXsyevBatched);
};
#endif
// NOLINTEND(readability-identifier-naming)

// These throw unless the status is success.
void check(cublasStatus_t status, const char* what);
void check(cusolverStatus_t status, const char* what);

}  // namespace lathe::cuda
