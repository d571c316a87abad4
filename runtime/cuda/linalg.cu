// Factorizations by cuSOLVER and triangular solves by cuBLAS. Both are column-major.
#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/driver/branches.h"
#include "runtime/cuda/driver/imports.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/cuda/fast_paths/thresholds.h"
#include "runtime/cuda/for_each.cuh"
#include "runtime/cuda/matmul/realign.h"
#include "runtime/cuda/open.h"

namespace lathe::cuda {
namespace {

const Solver& solver() { return imported<Solver>(); }

// Each branch has its own handle, because a handle owns a workspace. cuSOLVER is deterministic by default.
cusolverDnHandle_t solver_handle(int branch) {
  static std::array<cusolverDnHandle_t, Branches::kMost> handles{};
  cusolverDnHandle_t& handle = handles.at(branch);
  if (handle == nullptr) {
    open_gpu().allocator().release_cached();  // the library allocates for itself, and the cache may fill the card
    cusolverDnHandle_t created = nullptr;
    check(solver().cusolverDnCreate(&created), "starting cuSOLVER");
    check(solver().cusolverDnSetStream(created, Branches::stream_of(branch)), "starting cuSOLVER");
    handle = created;
  }
  return handle;
}

cublasHandle_t blas_handle() {
  static cublasHandle_t handle = [] {
    open_gpu().allocator().release_cached();
    cublasHandle_t created = nullptr;
    check(imported<Blas>().cublasCreate_v2(&created), "starting cuBLAS");
    check(imported<Blas>().cublasSetStream_v2(created, stream()), "starting cuBLAS");
    return created;
  }();
  return handle;
}

// Device memory for `count` values of a type that no Tensor has.
template <class T>
Tensor scratch(Device& device, int64_t count) {
  return Tensor::empty(device, {std::max<int64_t>(count, 1) * static_cast<int64_t>(sizeof(T))}, DType::u8);
}

template <class T, class Single, class Double>
auto by_precision(Single in_fp32, Double in_fp64) {
  if constexpr (std::is_same_v<T, float>) {
    return in_fp32;
  } else {
    return in_fp64;
  }
}

// The library counts its workspace in 32 bits, and refuses a matrix that needs more.
void check_sizing(cusolverStatus_t status, int k) {
  if (status == CUSOLVER_STATUS_INVALID_VALUE) {
    throw InputError("cuSOLVER cannot factorize a matrix of size " + std::to_string(k) +
                     "; lower the limit on the size of the optimizer's preconditioners");
  }
  check(status, "sizing a factorization");
}

// Returns false if the call failed on this matrix. An ill-conditioned matrix can do that, besides setting its `info`.
bool ran(cusolverStatus_t status, const char* what) {
  if (status == CUSOLVER_STATUS_EXECUTION_FAILED || status == CUSOLVER_STATUS_INTERNAL_ERROR) return false;
  check(status, what);
  return true;
}

// The errors in one matrix's factorization, in device memory. All zeros mean success.
struct Errors {
  int info[2];  // of up to two library calls
  int non_finite;

  LATHE_HOST_DEVICE bool any() const { return info[0] != 0 || info[1] != 0 || non_finite != 0; }
};

// What a factorization of rows x k matrices needs on one branch.
struct Workspace {
  cusolverDnHandle_t handle;
  int rows;
  int k;
  Tensor vector;  // k eigenvalues, or the reflections' factors
  int size = 0;
  Tensor work{};
};

// Each method's `run` replaces a column-major matrix by its factor, and returns false if the library gave up.
struct Eigenvectors {
  static constexpr bool kReversed = true;  // the library puts the smallest eigenvalue first

  template <class T>
  static int work_size(const Workspace& space, T* matrix) {
    const auto size_for = by_precision<T>(solver().cusolverDnSsyevd_bufferSize, solver().cusolverDnDsyevd_bufferSize);
    int size = 0;
    check_sizing(size_for(space.handle, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, space.k, matrix, space.k,
                          space.vector.data<T>(), &size),
                 space.k);
    return size;
  }

  template <class T>
  static bool run(const Workspace& space, T* matrix, int* info) {
    const auto syevd = by_precision<T>(solver().cusolverDnSsyevd, solver().cusolverDnDsyevd);
    return ran(syevd(space.handle, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, space.k, matrix, space.k,
                     space.vector.data<T>(), space.work.data<T>(), space.size, info),
               "syevd");
  }
};

struct OrthogonalFactor {
  static constexpr bool kReversed = false;

  template <class T>
  static int work_size(const Workspace& space, T* matrix) {
    const auto geqrf_size = by_precision<T>(solver().cusolverDnSgeqrf_bufferSize, solver().cusolverDnDgeqrf_bufferSize);
    const auto orgqr_size = by_precision<T>(solver().cusolverDnSorgqr_bufferSize, solver().cusolverDnDorgqr_bufferSize);
    const int rows = space.rows;
    const int k = space.k;
    int sizes[2] = {};
    check_sizing(geqrf_size(space.handle, rows, k, matrix, rows, &sizes[0]), k);
    check_sizing(orgqr_size(space.handle, rows, k, k, matrix, rows, space.vector.data<T>(), &sizes[1]), k);
    return std::max(sizes[0], sizes[1]);
  }

  template <class T>
  static bool run(const Workspace& space, T* matrix, int* info) {
    const auto geqrf = by_precision<T>(solver().cusolverDnSgeqrf, solver().cusolverDnDgeqrf);
    const auto orgqr = by_precision<T>(solver().cusolverDnSorgqr, solver().cusolverDnDorgqr);
    const int rows = space.rows;
    const int k = space.k;
    T* tau = space.vector.data<T>();
    T* work = space.work.data<T>();
    return ran(geqrf(space.handle, rows, k, matrix, rows, tau, work, space.size, info), "geqrf") &&
           ran(orgqr(space.handle, rows, k, k, matrix, rows, tau, work, space.size, info + 1), "orgqr");
  }
};

// The library's copy of a batch: column-major, with every matrix aligned alike. The functors below take a `line` (a row
// or column, counted over all matrices) and an index in it. Threads may race to set a flag, but they all write 1.
template <class T>
struct LibraryBatch {
  T* matrices;
  Errors* errors;
  int64_t rows;
  int64_t k;
  int64_t stride;

  __device__ T& at(int64_t column, int64_t row) const {
    return matrices[column / k * stride + column % k * rows + row];
  }
};

// Replaces values that are not finite by zeros, because the library's behaviour on them is undefined.
template <class T>
struct CopyIn : LibraryBatch<T> {
  const float* a;

  __device__ void operator()(int64_t line, int64_t row) const {
    const int64_t matrix = line / this->k;
    const float value = a[(matrix * this->rows + row) * this->k + line % this->k];
    if (!std::isfinite(value)) this->errors[matrix].non_finite = 1;
    this->at(line, row) = std::isfinite(value) ? value : 0;
  }
};

template <class T>
struct FindNonFinite : LibraryBatch<T> {
  __device__ void operator()(int64_t line, int64_t row) const {
    if (!std::isfinite(this->at(line, row))) this->errors[line / this->k].non_finite = 1;
  }
};

template <class T>
struct CopyOutIfNoError : LibraryBatch<T> {
  float* q;
  bool reversed;

  __device__ void operator()(int64_t line, int64_t col) const {
    const int64_t size = this->k;
    const int64_t matrix = line / this->rows;
    if (this->errors[matrix].any()) return;
    const int64_t source = matrix * size + (reversed ? size - 1 - col : col);
    q[line * size + col] = static_cast<float>(this->at(source, line % this->rows));
  }
};

// Replaces each matrix by its factor, on the branches in turn. Returns those that the library gave up on.
template <class Method, class T>
std::vector<int64_t> one_by_one(const LibraryBatch<T>& batch, int64_t count, int branches) {
  std::vector<Workspace> spaces;
  for (int branch = 0; branch < branches; ++branch) {
    Workspace space{solver_handle(branch), static_cast<int>(batch.rows), static_cast<int>(batch.k),
                    scratch<T>(open_gpu(), batch.k)};
    space.size = Method::work_size(space, batch.matrices);
    space.work = scratch<T>(open_gpu(), space.size);
    spaces.push_back(space);
  }
  std::vector<int64_t> given_up;
  const Branches side_by_side(branches);
  for (int64_t i = 0; i < count; ++i) {
    if (!Method::run(spaces[i % branches], batch.matrices + i * batch.stride, batch.errors[i].info)) {
      given_up.push_back(i);
    }
  }
  return given_up;
}

// Factorizes a batch in precision T with `factorize_all`, and returns each matrix's errors. The library's copies start
// at multiples of `alignment` elements.
template <class Method, class T, class FactorizeAll>
std::vector<Errors> attempt(const Tensor& q, const Tensor& a, int64_t alignment, const FactorizeAll& factorize_all) {
  Device& device = q.device();
  const int64_t count = a.size(0);
  const int64_t rows = a.size(-2);
  const int64_t k = a.size(-1);
  const int64_t stride = round_up(rows * k, alignment);
  const Tensor matrices = scratch<T>(device, count * stride);
  const Tensor errors = scratch<Errors>(device, count);
  const LibraryBatch<T> batch{matrices.data<T>(), errors.data<Errors>(), rows, k, stride};

  device.zero(errors.raw(), errors.bytes());
  for_each_index(count * k, rows, CopyIn<T>{batch, a.data<float>()});
  const Errors failure{.info = {1, 1}, .non_finite = 0};
  for (const int64_t i : factorize_all(batch)) device.upload(batch.errors + i, &failure, sizeof failure);
  for_each_index(count * k, rows, FindNonFinite<T>{batch});
  for_each_index(count * rows, k, CopyOutIfNoError<T>{batch, q.data<float>(), Method::kReversed});
  std::vector<Errors> on_host(count);
  device.download(on_host.data(), errors.raw(), errors.bytes());
  return on_host;
}

template <class Method, class T>
std::vector<Errors> attempt_each(const Tensor& q, const Tensor& a, int branches) {
  return attempt<Method, T>(
      q, a, 64, [&](const LibraryBatch<T>& batch) { return one_by_one<Method>(batch, a.size(0), branches); });
}

// Factorizes again in fp64 the matrices that failed in fp32.
template <class Method>
std::vector<Factorized> retried(const Tensor& q, const Tensor& a, const std::vector<Errors>& errors) {
  std::vector<Factorized> outcomes(errors.size(), Factorized::in_fp32);
  for (int64_t i = 0; i < a.size(0); ++i) {
    if (!errors[i].any()) continue;
    const Errors again = attempt_each<Method, double>(q.sliced(0, i, i + 1), a.sliced(0, i, i + 1), 1)[0];
    outcomes[i] = again.any() ? Factorized::failed : Factorized::in_fp64;
  }
  return outcomes;
}

#ifdef LATHE_HAS_BATCHED_SOLVER
// The eigenvectors of matrices that lie one after another, in one call. Returns those that failed.
std::vector<int64_t> all_at_once(const LibraryBatch<float>& batch, int64_t count) {
  const auto& library = imported<BatchedSolver>();
  static cusolverDnParams_t params = nullptr;
  if (params == nullptr) check(library.cusolverDnCreateParams(&params), "starting cuSOLVER");
  Device& device = open_gpu();
  const int64_t k = batch.k;
  const Tensor values = scratch<float>(device, count * k);
  const Tensor infos = Tensor::zeros(device, {count}, DType::i32);
  size_t device_bytes = 0;
  size_t host_bytes = 0;
  check(library.cusolverDnXsyevBatched_bufferSize(solver_handle(0), params, CUSOLVER_EIG_MODE_VECTOR,
                                                  CUBLAS_FILL_MODE_LOWER, k, CUDA_R_32F, batch.matrices, k, CUDA_R_32F,
                                                  values.raw(), CUDA_R_32F, &device_bytes, &host_bytes, count),
        "sizing a batch of eigenproblems");
  const Tensor work = scratch<char>(device, static_cast<int64_t>(device_bytes));
  device.zero(work.raw(), work.bytes());  // cuSOLVER 11.7.1 is reported to fail on a workspace that is not zeroed
  std::vector<char> host_work(host_bytes);
  const bool has_run = ran(
      library.cusolverDnXsyevBatched(solver_handle(0), params, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, k,
                                     CUDA_R_32F, batch.matrices, k, CUDA_R_32F, values.raw(), CUDA_R_32F, work.raw(),
                                     device_bytes, host_work.data(), host_bytes, infos.data<int>(), count),
      "syevBatched");
  const std::vector<int32_t> codes = infos.to_ints();  // waits, so host_work is no longer in use
  std::vector<int64_t> failed;
  for (int64_t i = 0; i < count; ++i) {
    if (!has_run || codes[i] != 0) failed.push_back(i);
  }
  return failed;
}
#else
std::vector<int64_t> all_at_once(const LibraryBatch<float>& /*batch*/, int64_t /*count*/) {
  throw std::logic_error("this toolkit has no batched eigensolver");
}
#endif

// The address of each matrix of a batch, in device memory.
Tensor addresses_of(const Tensor& batch) {
  std::vector<float*> addresses(batch.size(0));
  for (int64_t i = 0; i < batch.size(0); ++i) addresses[i] = batch.data<float>() + i * batch.stride(0);
  Tensor table = scratch<float*>(batch.device(), batch.size(0));
  batch.device().upload(table.raw(), static_cast<const void*>(addresses.data()), table.bytes());
  return table;
}

// The library sees x' and the lower-triangular l = u'. Transposed, x = inverse(u') x becomes x' = x' inverse(l'),
// and x = x inverse(u) becomes x' = inverse(l) x'.
void solve_batch(const Tensor& x, const Tensor& u, Side side) {
  const Tensor triangles = addresses_of(u);
  const Tensor unknowns = addresses_of(x);
  const auto rows = static_cast<int>(x.size(-2));
  const auto cols = static_cast<int>(x.size(-1));
  const bool left = side == Side::left;
  const float one = 1;
  check(imported<Blas>().cublasStrsmBatched(
            blas_handle(), left ? CUBLAS_SIDE_RIGHT : CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER,
            left ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_DIAG_NON_UNIT, cols, rows, &one, triangles.data<const float*>(),
            left ? rows : cols, unknowns.data<float*>(), cols, static_cast<int>(x.size(0))),
        "a triangular solve");
}

}  // namespace

// syevd makes the host wait, so branches would not overlap.
std::vector<Factorized> CudaDevice::eigenvectors(const Tensor& q, const Tensor& s) {
  const int64_t count = s.size(0);
  const int64_t at_once = std::min(kMostBatchedEigenproblems, kMostBatchedEigenElements / (s.size(1) * s.size(2)));
  if (std::min(count, at_once) < 2 || batch_invariant_ || !may_use(FastPath::batched_eigenvectors)) {
    return retried<Eigenvectors>(q, s, attempt_each<Eigenvectors, float>(q, s, 1));
  }
  std::vector<Errors> errors;
  for (int64_t first = 0; first < count; first += at_once) {
    const int64_t end = std::min(first + at_once, count);
    const std::vector<Errors> some =
        attempt<Eigenvectors, float>(q.sliced(0, first, end), s.sliced(0, first, end), 1,
                                     [&](const LibraryBatch<float>& batch) { return all_at_once(batch, end - first); });
    errors.insert(errors.end(), some.begin(), some.end());
  }
  return retried<Eigenvectors>(q, s, errors);
}

// cuSOLVER has no batched QR, and one matrix keeps few multiprocessors busy.
std::vector<Factorized> CudaDevice::orthogonal_factor(const Tensor& q, const Tensor& a) {
  const bool concurrent = a.size(0) > 1 && !batch_invariant_ && may_use(FastPath::concurrent_qr);
  const int branches = concurrent ? static_cast<int>(std::min<int64_t>(a.size(0), Branches::kMost)) : 1;
  return retried<OrthogonalFactor>(q, a, attempt_each<OrthogonalFactor, float>(q, a, branches));
}

void CudaDevice::solve_triangular(const Tensor& x, const Tensor& u, Side side) {
  if (!batch_invariant_) return solve_batch(x, u, side);
  for (int64_t i = 0; i < x.size(0); ++i) {
    update_realigned(x.sliced(0, i, i + 1),
                     [&](const Tensor& one) { solve_batch(one, realigned(u.sliced(0, i, i + 1)), side); });
  }
}

}  // namespace lathe::cuda
