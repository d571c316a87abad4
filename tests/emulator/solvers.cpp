// Stand-ins for cuSOLVER and for cuBLAS's triangular solve: LAPACK and CBLAS, behind the argument rules of NVIDIA's
// manuals.
#include <cblas.h>
#include <cublas_v2.h>
#include <cusolverDn.h>
#include <lapacke.h>

#include <algorithm>
#include <cmath>

#include "tests/emulator/branch_streams.h"
#include "tests/emulator/gpu.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/planted.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct cublasContext {
  cudaStream_t stream = nullptr;
};

struct cusolverDnContext {
  cudaStream_t stream = nullptr;
};

namespace lathe::emulator {
namespace {

template <class T>
bool is_device_array(const T* data, int64_t count) {
  return is_device_memory(static_cast<const void*>(data), count * static_cast<int64_t>(sizeof(T)));
}

template <class T>
bool is_device_matrix(const T* data, int rows, int cols, int pitch) {
  return pitch >= rows && is_device_array(data, int64_t{pitch} * (cols - 1) + rows);
}

// The three routines want different amounts, so that a caller who mixes them up is refused.
enum class Routine : uint8_t { geqrf = 1, orgqr = 2, syevd = 3 };

int work_size(Routine routine, int n) { return static_cast<int>(routine) * n + 1; }

cusolverStatus_t report_work_size(Routine routine, int n, int* size) {
  *size = work_size(routine, n);
  return CUSOLVER_STATUS_SUCCESS;
}

// Checks what the routines have in common: a matrix, a vector of n values, the workspace and `info`.
template <class T, class Lapack>
cusolverStatus_t factorize(Routine routine, cusolverDnHandle_t handle, int m, int n, T* a, int pitch, const T* vector,
                           T* work, int size, int* info, Lapack lapack) {
  const auto invalid = [](const char* rule) { return refuse(CUSOLVER_STATUS_INVALID_VALUE, rule); };
  if (!is_own_stream(handle->stream) && !is_branch(handle->stream)) return invalid("cuSOLVER: wrong stream");
  if (n < 1 || m < n || !is_device_matrix(a, m, n, pitch)) return invalid("cuSOLVER: a bad matrix");
  if (!is_device_array(vector, n) || !is_device_array(info, 1)) return invalid("cuSOLVER: an output not on the device");
  if (size < work_size(routine, n) || !is_device_array(work, size)) return invalid("cuSOLVER: a bad workspace");
  note_work(handle->stream, work);
  if (routine == Routine::orgqr && is_branch(handle->stream) && planted().branches_skip_orgqr)
    return CUSOLVER_STATUS_SUCCESS;
  const DeviceAccess access;
  ++counters().launches;
  ++counters().host_syncs;
  for (int col = 0; col < n; ++col) {
    const T* column = a + int64_t{col} * pitch;
    if (!std::all_of(column, column + m, [](T x) { return std::isfinite(x); })) fault("cuSOLVER: a non-finite input");
  }
  std::fill_n(work, size, NAN);
  *info = lapack();
  // syevd admits to a failure. QR has no way to, and can only return what is not finite.
  if (routine != Routine::geqrf && settings().failing_factorizations > 0) {
    --settings().failing_factorizations;
    if (routine == Routine::syevd) *info = 1;
    a[0] = routine == Routine::syevd ? 7 : NAN;
  }
  return CUSOLVER_STATUS_SUCCESS;
}

}  // namespace
}  // namespace lathe::emulator

using namespace lathe::emulator;

cusolverStatus_t cusolverGetProperty(libraryPropertyType /*type*/, int* value) {
  *value = 0;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
  *handle = new cusolverDnContext;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

// The routines of one precision: P is cuSOLVER's letter for it, and p LAPACK's.
// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define LATHE_SOLVER_ROUTINES(T, P, p)                                                                                 \
  cusolverStatus_t cusolverDn##P##syevd_bufferSize(cusolverDnHandle_t, cusolverEigMode_t, cublasFillMode_t, int n,     \
                                                   const T*, int, const T*, int* size) {                               \
    return report_work_size(Routine::syevd, n, size);                                                                  \
  }                                                                                                                    \
  cusolverStatus_t cusolverDn##P##geqrf_bufferSize(cusolverDnHandle_t, int, int n, T*, int, int* size) {               \
    return report_work_size(Routine::geqrf, n, size);                                                                  \
  }                                                                                                                    \
  cusolverStatus_t cusolverDn##P##orgqr_bufferSize(cusolverDnHandle_t, int, int n, int, const T*, int, const T*,       \
                                                   int* size) {                                                        \
    return report_work_size(Routine::orgqr, n, size);                                                                  \
  }                                                                                                                    \
  cusolverStatus_t cusolverDn##P##syevd(cusolverDnHandle_t handle, cusolverEigMode_t mode, cublasFillMode_t fill,      \
                                        int n, T* a, int pitch, T* values, T* work, int size, int* info) {             \
    return factorize(Routine::syevd, handle, n, n, a, pitch, values, work, size, info, [&] {                           \
      return LAPACKE_##p##syevd(LAPACK_COL_MAJOR, mode == CUSOLVER_EIG_MODE_VECTOR ? 'V' : 'N',                        \
                                fill == CUBLAS_FILL_MODE_LOWER ? 'L' : 'U', n, a, pitch, values);                      \
    });                                                                                                                \
  }                                                                                                                    \
  cusolverStatus_t cusolverDn##P##geqrf(cusolverDnHandle_t handle, int m, int n, T* a, int pitch, T* tau, T* work,     \
                                        int size, int* info) {                                                         \
    return factorize(Routine::geqrf, handle, m, n, a, pitch, tau, work, size, info,                                    \
                     [&] { return LAPACKE_##p##geqrf(LAPACK_COL_MAJOR, m, n, a, pitch, tau); });                       \
  }                                                                                                                    \
  cusolverStatus_t cusolverDn##P##orgqr(cusolverDnHandle_t handle, int m, int n, int k, T* a, int pitch, const T* tau, \
                                        T* work, int size, int* info) {                                                \
    return factorize(Routine::orgqr, handle, m, n, a, pitch, tau, work, size, info,                                    \
                     [&] { return LAPACKE_##p##orgqr(LAPACK_COL_MAJOR, m, n, k, a, pitch, tau); });                    \
  }
// NOLINTEND(bugprone-macro-parentheses)

LATHE_SOLVER_ROUTINES(float, S, s)
LATHE_SOLVER_ROUTINES(double, D, d)

#if CUSOLVER_VERSION >= 11701
cusolverStatus_t cusolverDnCreateParams(cusolverDnParams_t* params) {
  static char defaults = 0;
  *params = reinterpret_cast<cusolverDnParams_t>(&defaults);
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXsyevBatched_bufferSize(cusolverDnHandle_t, cusolverDnParams_t, cusolverEigMode_t,
                                                   cublasFillMode_t, int64_t n, cudaDataType, const void*, int64_t,
                                                   cudaDataType, const void*, cudaDataType, size_t* device_bytes,
                                                   size_t* host_bytes, int64_t /*batch*/) {
  *device_bytes = sizeof(float) * work_size(Routine::syevd, static_cast<int>(n));
  *host_bytes = 3;
  return CUSOLVER_STATUS_SUCCESS;
}

// The matrices lie pitch x n apart. It counts as one launch.
cusolverStatus_t cusolverDnXsyevBatched(cusolverDnHandle_t handle, cusolverDnParams_t params, cusolverEigMode_t mode,
                                        cublasFillMode_t fill, int64_t n, cudaDataType a_type, void* a, int64_t pitch,
                                        cudaDataType values_type, void* values, cudaDataType compute_type, void* work,
                                        size_t device_bytes, void* host_work, size_t host_bytes, int* info,
                                        int64_t batch) {
  if (params == nullptr || a_type != CUDA_R_32F || values_type != a_type || compute_type != a_type || host_bytes < 3 ||
      host_work == nullptr || is_device_memory(host_work, 1)) {
    return refuse(CUSOLVER_STATUS_INVALID_VALUE, "syevBatched: bad types, or a bad workspace on the host");
  }
  const Counters before = counters();
  for (int64_t i = planted().batched_solver_skips_one ? 1 : 0; i < batch; ++i) {
    const cusolverStatus_t status =
        cusolverDnSsyevd(handle, mode, fill, static_cast<int>(n), static_cast<float*>(a) + i * pitch * n,
                         static_cast<int>(pitch), static_cast<float*>(values) + i * n, static_cast<float*>(work),
                         static_cast<int>(device_bytes / sizeof(float)), info + i);
    if (status != CUSOLVER_STATUS_SUCCESS) return status;
  }
  counters() = before;
  ++counters().launches;
  return CUSOLVER_STATUS_SUCCESS;
}
#endif

cublasStatus_t cublasGetProperty(libraryPropertyType /*type*/, int* value) {
  *value = 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasStrsmBatched(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill,
                                  cublasOperation_t operation, cublasDiagType_t diagonal, int m, int n,
                                  const float* alpha, const float* const a[], int a_pitch, float* const b[],
                                  int b_pitch, int batch) {
  const auto invalid = [](const char* rule) { return refuse(CUBLAS_STATUS_INVALID_VALUE, rule); };
  if (!is_own_stream(handle->stream)) return invalid("trsm: wrong stream");
  if (is_device_array(alpha, 1)) return invalid("trsm: alpha on the device");
  if (!is_device_array(a, batch) || !is_device_array(b, batch)) return invalid("trsm: pointer arrays on the host");
  const DeviceAccess access;
  ++counters().launches;
  const int k = side == CUBLAS_SIDE_LEFT ? m : n;
  for (int i = 0; i < batch; ++i) {
    if (!is_device_matrix(a[i], k, k, a_pitch) || !is_device_matrix(b[i], m, n, b_pitch)) {
      return invalid("trsm: a bad matrix");
    }
    cblas_strsm(CblasColMajor, side == CUBLAS_SIDE_LEFT ? CblasLeft : CblasRight,
                fill == CUBLAS_FILL_MODE_LOWER ? CblasLower : CblasUpper,
                operation == CUBLAS_OP_N ? CblasNoTrans : CblasTrans,
                diagonal == CUBLAS_DIAG_UNIT ? CblasUnit : CblasNonUnit, m, n,
                *alpha * rounding_of(batch, {a[i], b[i]}), a[i], a_pitch, b[i], b_pitch);
  }
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
