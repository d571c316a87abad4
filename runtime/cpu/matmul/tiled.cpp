#include "runtime/cpu/matmul/tiled.h"

#include <algorithm>
#include <utility>

#include "runtime/cpu/matrix_copy.h"

namespace lathe::cpu {
namespace {

bool is_transposed(const Tensor& x) { return x.stride(-1) != 1 && x.size(-1) != 1; }

// One matrix of a batch, as it is stored.
MatrixView matrix_of(const Tensor& x, int64_t item) {
  return {Values(x) + (x.dims() == 3 ? item * x.stride(0) : 0), x.stride(is_transposed(x) ? -1 : -2)};
}

MatrixView tile_of(const Tensor& x, int64_t item, const Tile& tile) {
  return matrix_of(x, item).from(tile.rows.first, tile.cols.first);
}

// Copies the lower triangle of a square onto its upper one.
void mirror_square(MatrixView square, int64_t size) {
  for (int64_t top = 0; top < size; top += kCacheLineFloats) {
    const int64_t bottom = std::min(size, top + kCacheLineFloats);
    transpose_matrix(square.from(0, top), square.from(top, 0), bottom - top, top);
    for (int64_t r = top; r < bottom; ++r) {
      for (int64_t c = top; c < r; ++c) square.row(c).set(r, square.row(r).get(c));
    }
  }
}

}  // namespace

Tiling tiling_for(GemmLibrary library, const Tensor& a, const Tensor& b, bool symmetric) {
  if (library != GemmLibrary::builtin) return plan_tiling(a.size(-2), b.size(-1), a.size(-1), symmetric);
  return plan_packed_tiling({.m = a.size(-2),
                             .n = b.size(-1),
                             .k = a.size(-1),
                             .batch = a.dims() == 3 ? a.size(0) : 1,
                             .a_transposed = is_transposed(a),
                             .symmetric = symmetric},
                            thread_count());
}

MatmulWorkspace::MatmulWorkspace(GemmLibrary gemm_library, const Tensor& out, int64_t rows, int64_t cols)
    : library(gemm_library),
      panels(out.device(),
             library == GemmLibrary::builtin ? packed_scratch_floats(rows) : library_scratch_floats(rows, cols)) {
  if (!library_can_address(matrix_of(out, 0), out.size(-1))) sums.emplace(out.device(), rows * spread_pitch(cols));
}

TiledMatmul::TiledMatmul(const MatmulWorkspace& workspace, const Tiling& tiling, Tensor out, Tensor a, Tensor b,
                         MatmulOptions options)
    : workspace_(&workspace),
      tiling_(tiling),
      out_(std::move(out)),
      a_(std::move(a)),
      b_(std::move(b)),
      options_(std::move(options)),
      in_pairs_(workspace.library == GemmLibrary::builtin && a_.dtype() == DType::bf16 &&
                options_.a_triangle == Triangle::both && options_.b_triangle == Triangle::both && multiplies_pairs()) {
  if (!tiling_.shares_b) return;
  const Factor whole = factor_of(b_, 0, Triangle::both);
  packed_b_ = Tensor::empty(out_.device(), {whole.words(b_.size(-2)), round_up(b_.size(-1), kKernelCols)});
  pack_factor({packed_b_.data<float>(), b_.size(-1)}, whole, b_.size(-2));
}

void TiledMatmul::run() const {
  if (tiling_.depth.count() > 1) return run_split();
  parallel_for(tile_count(), [&](int64_t index, int thread) { run_tile(index, thread); });
}

void TiledMatmul::run_tile(int64_t index, int thread) const {
  const Task task = task_at(index, thread);
  if (workspace_->sums) {
    const MatrixView sum{workspace_->sums->of(thread), sum_pitch()};
    multiply(task, part(task, tiling_.depth[0], sum));
    write_sum(task, sum, 1);
  } else {
    MatmulTile matmul = part(task, tiling_.depth[0], tile_of(out_, task.item, task.tile));
    matmul.beta = options_.beta;
    matmul.addend = addend_of(task);
    matmul.bias = Values(options_.bias) + task.tile.cols.first;
    multiply(task, matmul);
  }
  mirror(task);
}

void TiledMatmul::run_split() const {
  const int64_t chunks = tiling_.depth.count();
  const int64_t tiles = tile_count();
  const Tensor sums = Tensor::empty(out_.device(), {tiles * chunks, sum_floats()});
  const auto sum = [&](int64_t index) { return MatrixView{sums.data<float>() + index * sum_floats(), sum_pitch()}; };
  parallel_for(tiles * chunks, [&](int64_t index, int thread) {
    const Task task = task_at(index / chunks, thread);
    multiply(task, part(task, tiling_.depth[index % chunks], sum(index)));
  });
  const Cut bands{tiling_.rows.step, ceil_div(task_elements(out_.numel() * chunks), tiling_.cols.step * chunks)};
  parallel_for(tiles * bands.count(), [&](int64_t index, int thread) {
    const Range band = bands[index % bands.count()];
    Task task = task_at(index / bands.count(), thread);
    Range& rows = task.tile.rows;
    rows = {rows.first + band.first, std::min(band.size, rows.size - band.first)};
    if (rows.size > 0) write_sum(task, sum(index / bands.count() * chunks).from(band.first, 0), chunks);
  });
}

Factor TiledMatmul::factor_of(const Tensor& x, int64_t item, Triangle triangle) const {
  return {matrix_of(x, item), is_transposed(x), triangle, in_pairs_};
}

// out = alpha a b, and no other term.
MatmulTile TiledMatmul::part(const Task& task, Range depth, MatrixView out) const {
  return {.a = factor_of(a_, task.item, options_.a_triangle),
          .b = factor_of(b_, task.item, options_.b_triangle),
          .packed_b = {packed_b_.data<float>(), b_.size(-1)},
          .tile = task.tile,
          .depth = depth,
          .alpha = options_.alpha,
          .out = out,
          .lower_only = tiling_.symmetric};
}

void TiledMatmul::multiply(const Task& task, const MatmulTile& matmul) const {
  float* const scratch = workspace_->panels.of(task.thread);
  if (workspace_->library == GemmLibrary::builtin) return multiply_packed(matmul, scratch);
  multiply_with_library(workspace_->library, matmul, scratch);
}

// For a symmetric result this also writes garbage above the diagonal, which mirror() then replaces.
void TiledMatmul::write_sum(const Task& task, MatrixView parts, int64_t part_count) const {
  const MatrixSum terms{.parts = parts,
                        .part_count = part_count,
                        .part_stride = sum_floats(),
                        .beta = options_.beta,
                        .addend = addend_of(task),
                        .bias = Values(options_.bias) + task.tile.cols.first};
  sum_matrices(tile_of(out_, task.item, task.tile), terms, task.tile.rows.size, task.tile.cols.size);
}

void TiledMatmul::mirror(const Task& task) const {
  if (!tiling_.symmetric) return;
  const auto& [rows, cols] = task.tile;
  const MatrixView tile = tile_of(out_, task.item, task.tile);
  if (rows.first == cols.first) return mirror_square(tile, rows.size);
  transpose_matrix(tile_of(out_, task.item, {cols, rows}), tile, rows.size, cols.size);
}

TiledMatmul::Task TiledMatmul::task_at(int64_t index, int thread) const {
  return {index / tiling_.tile_count(), tiling_.tile(index % tiling_.tile_count()), thread};
}

MatrixView TiledMatmul::addend_of(const Task& task) const {
  if (options_.beta == 0) return {};
  return tile_of(options_.addend ? options_.addend : out_, task.item, task.tile);
}

}  // namespace lathe::cpu
