// A matrix product as a list of tasks, one for each tile of the output (tiling.h).
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "runtime/cpu/matmul/tile.h"
#include "runtime/cpu/scratch.h"

namespace lathe::cpu {

// What the threads need for tiles of up to rows x cols.
struct ProductWorkspace {
  ProductWorkspace(GemmLibrary gemm_library, const Tensor& out, int64_t rows, int64_t cols);
  // Throws, or warns, about what happened in the tasks.
  void report() const;

  GemmLibrary library;
  Scratch panels;
  std::optional<Scratch> sums;  // where a tile cannot be summed in the output itself
  std::atomic<bool> failed = false;
  std::atomic<bool> widened = false;
};

// The arguments are those of Kernels::matmul.
class TiledProduct {
 public:
  // Packs b, on all threads, if the tiling shares it.
  TiledProduct(ProductWorkspace& workspace, const Tiling& tiling, Tensor out, Tensor a, Tensor b,
               MatmulOptions options);

  void run() const;

  int64_t tile_count() const { return (out_.dims() == 3 ? out_.size(0) : 1) * tiling_.tile_count(); }
  // Inside a parallel_for, for a tiling that leaves the depth whole.
  void run_tile(int64_t index, int thread) const;

 private:
  struct Task {
    int64_t item;
    Tile tile;
    int thread;
  };

  void run_split() const;
  TileProduct part(const Task& task, Range depth, Block out) const;
  void multiply(const Task& task, const TileProduct& product) const;
  void write_sum(const Task& task, Block parts, int64_t part_count) const;
  void mirror(const Task& task) const;
  Task task_at(int64_t index, int thread) const;
  Block addend_of(const Task& task) const;
  int64_t sum_pitch() const { return spread_pitch(tiling_.cols.step); }
  int64_t sum_floats() const { return tiling_.rows.step * sum_pitch(); }

  ProductWorkspace* workspace_;
  Tiling tiling_;
  Tensor out_;
  Tensor a_;
  Tensor b_;
  MatmulOptions options_;
  Tensor packed_b_;
};

// The tiling that suits the library, for out = a b.
Tiling tiling_for(GemmLibrary library, const Tensor& a, const Tensor& b, bool symmetric);

}  // namespace lathe::cpu
