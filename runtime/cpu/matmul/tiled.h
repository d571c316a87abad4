// A matmul as a list of tasks, one for each tile of the output (tiling.h).
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/cpu/matmul/tile.h"
#include "runtime/cpu/scratch.h"

namespace lathe::cpu {

// The threads' working memory, for tiles of up to rows x cols.
struct MatmulWorkspace {
  MatmulWorkspace(GemmLibrary gemm_library, const Tensor& out, int64_t rows, int64_t cols);

  GemmLibrary library;
  Scratch panels;
  std::optional<Scratch> sums;  // present if the sums cannot be written straight to the output
};

// The arguments are those of Kernels::matmul.
class TiledMatmul {
 public:
  // Packs b, on all threads, if the tiling shares it.
  TiledMatmul(const MatmulWorkspace& workspace, const Tiling& tiling, Tensor out, Tensor a, Tensor b,
              MatmulOptions options);

  void run() const;

  int64_t tile_count() const { return (out_.dims() == 3 ? out_.size(0) : 1) * tiling_.tile_count(); }
  // Call this inside a parallel_for. The tiling must not cut the depth.
  void run_tile(int64_t index, int thread) const;

 private:
  struct Task {
    int64_t item;
    Tile tile;
    int thread;
  };

  void run_split() const;
  Factor factor_of(const Tensor& x, int64_t item, Triangle triangle) const;
  MatmulTile part(const Task& task, Range depth, MatrixView out) const;
  void multiply(const Task& task, const MatmulTile& matmul) const;
  void write_sum(const Task& task, MatrixView parts, int64_t part_count) const;
  void mirror(const Task& task) const;
  Task task_at(int64_t index, int thread) const;
  MatrixView addend_of(const Task& task) const;
  int64_t sum_pitch() const { return spread_pitch(tiling_.cols.step); }
  int64_t sum_floats() const { return tiling_.rows.step * sum_pitch(); }

  const MatmulWorkspace* workspace_;
  Tiling tiling_;
  Tensor out_;
  Tensor a_;
  Tensor b_;
  MatmulOptions options_;
  bool in_pairs_;
  Tensor packed_b_;
};

// The tiling that suits the library, for out = a b.
Tiling tiling_for(GemmLibrary library, const Tensor& a, const Tensor& b, bool symmetric);

}  // namespace lathe::cpu
