#include <algorithm>

#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/fast_paths/thresholds.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/matmul/gemm.h"
#include "runtime/cuda/matmul/realign.h"
#include "runtime/cuda/vector.cuh"

namespace lathe::cuda {
namespace {

constexpr int kTile = 32;
constexpr int kTileRowsAtOnce = kBlockThreads / kTile;

// Copies the lower triangle of each n x n matrix onto its upper one. A thread block transposes one tile in shared
// memory, so that both its reads and its writes run along rows.
template <class T>
__global__ void __launch_bounds__(kBlockThreads) mirror_kernel(T* out, int64_t n, int64_t pitch, int64_t batch_stride) {
  __shared__ T tile[kTile][kTile + 1];
  if (blockIdx.x > blockIdx.y) return;
  T* matrix = out + blockIdx.z * batch_stride;
  const int64_t top = int64_t{blockIdx.y} * kTile;
  const int64_t left = int64_t{blockIdx.x} * kTile;
  const int x = block_thread();
  for (int y = static_cast<int>(threadIdx.y); y < kTile; y += kTileRowsAtOnce) {
    if (left + x < top + y && top + y < n) tile[y][x] = matrix[(top + y) * pitch + left + x];
  }
  __syncthreads();
  for (int y = static_cast<int>(threadIdx.y); y < kTile; y += kTileRowsAtOnce) {
    if (left + y < top + x && top + x < n) matrix[(left + y) * pitch + top + x] = tile[x][y];
  }
}

int64_t batch_of(const Tensor& x) { return x.dims() == 3 ? x.size(0) : 1; }

// Part of a tensor that may be absent.
Tensor part_of(const Tensor& x, int dim, int64_t begin, int64_t end) { return x ? x.sliced(dim, begin, end) : x; }

bool worth_panels(const Tensor& out, const Tensor& a, const MatmulOptions& options) {
  const bool on_tensor_cores = a.dtype() == DType::bf16 || options.allow_tf32;
  const int64_t tiles_across = out.size(-1) / 128;
  return tiles_across >= 4 && batch_of(out) * tiles_across * tiles_across >= least_tiles_for_panels() &&
         (!on_tensor_cores || a.size(-1) >= kLeastTensorCorePanelDepth);
}

// Computes each of up to eight panels of rows only as far as the diagonal: with p panels, (p + 1) / 2p of the work.
void symmetric_matmul(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  const int64_t n = out.size(-1);
  const int64_t height = round_up(ceil_div(n, 8), 256);
  for (int64_t top = 0; top < n; top += height) {
    const int64_t bottom = std::min(top + height, n);
    const auto panel = [&](const Tensor& x) { return part_of(part_of(x, -2, top, bottom), -1, 0, bottom); };
    MatmulOptions of_panel = options;
    of_panel.addend = panel(options.addend);
    of_panel.bias = part_of(options.bias, 0, 0, bottom);
    gemm(panel(out), a.sliced(-2, top, bottom), b.sliced(-1, 0, bottom), of_panel);
  }
  dispatch(out.dtype(), [&]<class T>() {
    launch("mirror", mirror_kernel<T>, grid_of(ceil_div(n, kTile), ceil_div(n, kTile), batch_of(out)),
           dim3(kTile, kTileRowsAtOnce), 0, out.data<T>(), n, out.stride(-2), out.dims() == 3 ? out.stride(0) : 0);
  });
}

void multiply(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  const bool in_panels =
      options.symmetric && worth_panels(out, a, options) && may_use(FastPath::symmetric_panels, {size_of(out.dtype())});
  return in_panels ? symmetric_matmul(out, a, b, options) : gemm(out, a, b, options);
}

void multiply_one_by_one(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  for (int64_t i = 0; i < batch_of(out); ++i) {
    const auto matrix = [&](const Tensor& x) { return x.dims() == 3 ? x.at(i) : x; };
    MatmulOptions of_matrix = options;
    of_matrix.addend = realigned(matrix(options.addend));
    of_matrix.bias = realigned(options.bias);
    update_realigned(matrix(out), [&](const Tensor& result) {
      multiply(result, realigned(matrix(a)), realigned(matrix(b)), of_matrix);
    });
  }
}

}  // namespace

void CudaDevice::matmul(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  if (batch_invariant_) return multiply_one_by_one(out, a, b, options);
  const int64_t batch = batch_of(out);
  if (batch <= kMaxGridYZ) return multiply(out, a, b, options);
  // The batch becomes a dimension of a grid, so a longer one goes in parts.
  for (int64_t first = 0; first < batch; first += kMaxGridYZ) {
    const auto part = [&](const Tensor& x) { return part_of(x, 0, first, std::min(first + kMaxGridYZ, batch)); };
    MatmulOptions of_part = options;
    of_part.addend = part(options.addend);
    gemm(part(out), part(a), part(b), of_part);
  }
}

}  // namespace lathe::cuda
