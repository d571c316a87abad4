// Factorizations on the host: one matrix to a thread. LAPACK is column-major, so it sees our matrices transposed.
#include <cblas.h>
#include <lapacke.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/base/integer.h"
#include "runtime/host/address_limit.h"
#include "runtime/host/host_device.h"
#include "runtime/host/parallel.h"
#include "runtime/host/pitch.h"

namespace lathe {
namespace {

template <class T>
auto by_precision(auto in_fp32, auto in_fp64) {
  return std::get<std::is_same_v<T, double>>(std::pair(in_fp32, in_fp64));
}

// Running out of memory must throw. If it counted as a failed factorization, the old factor would be kept.
bool succeeded(lapack_int status) {
  if (status == LAPACK_WORK_MEMORY_ERROR) {
    throw OutOfMemory("out of host memory in a factorization; lower train.threads, or use a smaller model");
  }
  return status == 0;
}

// Each `run` factorizes a column-major rows x k matrix in place, and returns whether LAPACK reported success. The
// columns lie `pitch` elements apart.
struct SymmetricEigen {
  static constexpr bool kReverseColumns = true;  // LAPACK's eigenvalues ascend

  template <class T>
  static bool run(T* a, lapack_int /*rows*/, lapack_int k, lapack_int pitch) {
    std::vector<T> values(k);
    const auto syevd = by_precision<T>(LAPACKE_ssyevd, LAPACKE_dsyevd);
    return succeeded(syevd(LAPACK_COL_MAJOR, 'V', 'L', k, a, pitch, values.data()));
  }
};

struct HouseholderQr {
  static constexpr bool kReverseColumns = false;

  template <class T>
  static bool run(T* a, lapack_int rows, lapack_int k, lapack_int pitch) {
    std::vector<T> tau(k);
    const auto geqrf = by_precision<T>(LAPACKE_sgeqrf, LAPACKE_dgeqrf);
    const auto orgqr = by_precision<T>(LAPACKE_sorgqr, LAPACKE_dorgqr);
    return succeeded(geqrf(LAPACK_COL_MAJOR, rows, k, a, pitch, tau.data())) &&
           succeeded(orgqr(LAPACK_COL_MAJOR, rows, k, k, a, pitch, tau.data()));
  }
};

// Calls body(i, j) over a rows x k grid, in bands of rows: one side of a transposing copy would otherwise miss the
// cache.
template <class Body>
void in_bands(int64_t rows, int64_t k, const Body& body) {
  constexpr int64_t kBand = 8;
  for (int64_t top = 0; top < rows; top += kBand) {
    for (int64_t j = 0; j < k; ++j) {
      for (int64_t i = top; i < std::min(rows, top + kBand); ++i) body(i, j);
    }
  }
}

template <class T>
bool all_finite(const std::vector<T>& values) {
  T zero = 0;  // NaN once an infinity or a NaN is met
  const T* const data = values.data();
  const int64_t count = std::ssize(values);
#pragma omp simd reduction(+ : zero)
  for (int64_t i = 0; i < count; ++i) zero += data[i] * 0;
  return zero == 0;
}

// Works on a copy in type T, and writes `out` only on success. The copy's columns are padded: if they lay a power of
// two apart, they would share cache sets and take a third longer.
template <class Factorization, class T>
bool attempt(float* out, const float* in, int64_t rows, int64_t k) {
  const int64_t pitch = cpu::spread_pitch(rows);
  std::vector<T> work(k * pitch);
  in_bands(rows, k, [&](int64_t i, int64_t j) { work[j * pitch + i] = in[i * k + j]; });
  if (!all_finite(work) ||
      !Factorization::run(work.data(), static_cast<lapack_int>(rows), static_cast<lapack_int>(k),
                          static_cast<lapack_int>(pitch)) ||
      !all_finite(work)) {
    return false;
  }
  in_bands(rows, k, [&](int64_t i, int64_t j) {
    out[i * k + j] = static_cast<float>(work[(Factorization::kReverseColumns ? k - 1 - j : j) * pitch + i]);
  });
  return true;
}

template <class Factorization>
std::vector<Factorized> factorize(const Tensor& q, const Tensor& a) {
  const int64_t rows = a.size(1);
  const int64_t k = a.size(2);
  std::vector<Factorized> results(a.size(0), Factorized::failed);
  reserve_blas_memory(std::min<int64_t>(a.size(0), thread_count()));
  parallel_for(a.size(0), [&](int64_t matrix, int /*thread*/) {
    float* out = q.data<float>() + matrix * rows * k;
    const float* in = a.data<float>() + matrix * rows * k;
    if (attempt<Factorization, float>(out, in, rows, k)) {
      results[matrix] = Factorized::in_fp32;
    } else if (attempt<Factorization, double>(out, in, rows, k)) {
      results[matrix] = Factorized::in_fp64;
    }
  });
  return results;
}

}  // namespace

std::vector<Factorized> HostDevice::eigenvectors(const Tensor& q, const Tensor& s) {
  return factorize<SymmetricEigen>(q, s);
}

std::vector<Factorized> HostDevice::orthogonal_factor(const Tensor& q, const Tensor& a) {
  return factorize<HouseholderQr>(q, a);
}

void HostDevice::solve_triangular(const Tensor& x, const Tensor& u, Side side) {
  const auto rows = static_cast<blasint>(x.size(1));
  const auto cols = static_cast<blasint>(x.size(2));
  const bool left = side == Side::left;
  const blasint k = left ? rows : cols;
  reserve_blas_memory(std::min<int64_t>(x.size(0), thread_count()));
  parallel_for(x.size(0), [&](int64_t matrix, int /*thread*/) {
    cblas_strsm(CblasRowMajor, left ? CblasLeft : CblasRight, CblasUpper, left ? CblasTrans : CblasNoTrans,
                CblasNonUnit, rows, cols, 1, u.data<float>() + matrix * k * k, k,
                x.data<float>() + matrix * rows * cols, cols);
  });
}

}  // namespace lathe
