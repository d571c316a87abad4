// The CPU's matmuls: a single one, a batch, or one for each group of rows.
#include <algorithm>
#include <vector>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/matmul/tiled.h"
#include "runtime/tensor_math.h"

namespace lathe::cpu {
namespace {

// The matmuls of one grouped call. The threads share the tiles of all of them, so they wait for each other only once.
class MatmulGroup {
 public:
  MatmulGroup(GemmLibrary library, const Tensor& out, int64_t count, bool accumulate)
      : workspace_(library, out, round_up(kTileRows, kKernelRows), kTileCols),
        count_(count),
        beta_(accumulate ? 1 : 0) {}

  void add(const Tensor& out, const Tensor& a, const Tensor& b) {
    const MatmulShape shape{out.size(0), out.size(1), a.size(1), count_, a.stride(1) != 1, false, true};
    const Tiling tiling = workspace_.library == GemmLibrary::builtin ? plan_packed_tiling(shape, thread_count())
                                                                     : plan_group_tiling(shape.m, shape.n, shape.k);
    const TiledMatmul& tiled = matmuls_.emplace_back(workspace_, tiling, out, a, b, MatmulOptions{.beta = beta_});
    const int64_t work = tiling.rows.step * tiling.cols.step * a.size(1);
    for (int64_t tile = 0; tile < tiled.tile_count(); ++tile) tasks_.push_back({matmuls_.size() - 1, tile, work});
  }

  void run() {
    std::ranges::sort(tasks_, std::greater(), &Task::work);
    parallel_for(std::ssize(tasks_),
                 [&](int64_t i, int thread) { matmuls_[tasks_[i].matmul].run_tile(tasks_[i].tile, thread); });
  }

 private:
  struct Task {
    size_t matmul;
    int64_t tile;
    int64_t work;
  };

  MatmulWorkspace workspace_;
  int64_t count_;
  float beta_;
  std::vector<TiledMatmul> matmuls_;
  std::vector<Task> tasks_;
};

// oneDNN's bf16 matmul would compile a new kernel for each row count, at every step. Ours needs none.
GemmLibrary group_library(GemmLibrary library, const Tensor& a) {
  return a.dtype() == DType::bf16 && multiplies_pairs() ? GemmLibrary::builtin : library;
}

Tensor rows_of_group(const Tensor& x, const Tensor& offsets, int64_t group) {
  return x.sliced(0, offsets.data<int32_t>()[group], offsets.data<int32_t>()[group + 1]);
}

}  // namespace

void CpuDevice::matmul(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  const GemmLibrary library = library_for(a.dtype());
  const Tiling tiling = tiling_for(library, a, b, options.symmetric);
  const MatmulWorkspace workspace(library, out, tiling.rows.step, tiling.cols.step);
  TiledMatmul(workspace, tiling, out, a, b, options).run();
}

void CpuDevice::grouped_matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& offsets,
                               bool accumulate) {
  MatmulGroup matmuls(group_library(gemm_library_, a), out, b.size(0), accumulate);
  for (int64_t e = 0; e < b.size(0); ++e) {
    const Tensor rows = rows_of_group(a, offsets, e);
    if (rows.size(0) > 0) matmuls.add(rows_of_group(out, offsets, e), rows, b.at(e));
  }
  matmuls.run();
}

void CpuDevice::grouped_outer_product(const GradientTarget& out, const Tensor& a, const Tensor& b,
                                      const Tensor& offsets) {
  MatmulGroup matmuls(group_library(gemm_library_, a), out.tensor, out.tensor.size(0), out.accumulate);
  for (int64_t e = 0; e < out.tensor.size(0); ++e) {
    const Tensor rows = rows_of_group(a, offsets, e);
    if (rows.size(0) > 0) {
      matmuls.add(out.tensor.at(e), rows.transposed(), rows_of_group(b, offsets, e));
    } else if (!out.accumulate) {
      fill(out.tensor.at(e), 0);
    }
  }
  matmuls.run();
}

}  // namespace lathe::cpu
