#include "runtime/cpu/matmul/tiled.h"

#include <algorithm>
#include <utility>

#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/cpu/tiles.h"

namespace lathe::cpu {
namespace {

bool is_transposed(const Tensor& x) { return x.stride(-1) != 1 && x.size(-1) != 1; }

// One matrix of a batch, as it is stored.
Block matrix_of(const Tensor& x, int64_t item) {
  return {Values(x) + (x.dims() == 3 ? item * x.stride(0) : 0), x.stride(is_transposed(x) ? -1 : -2)};
}

Block tile_of(const Tensor& x, int64_t item, const Tile& tile) {
  return matrix_of(x, item).from(tile.rows.first, tile.cols.first);
}

// Copies the lower triangle of a square onto its upper one.
void mirror_square(Block square, int64_t size) {
  for (int64_t top = 0; top < size; top += kCacheLineFloats) {
    const int64_t bottom = std::min(size, top + kCacheLineFloats);
    transpose_block(square.from(0, top), square.from(top, 0), bottom - top, top);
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

ProductWorkspace::ProductWorkspace(GemmLibrary gemm_library, const Tensor& out, int64_t rows, int64_t cols)
    : library(gemm_library),
      panels(out.device(),
             library == GemmLibrary::builtin ? packed_product_floats(rows) : library_product_floats(rows, cols)) {
  if (!library_can_address(matrix_of(out, 0), out.size(-1))) sums.emplace(out.device(), rows * spread_pitch(cols));
}

void ProductWorkspace::report() const {
  if (failed) throw OutOfMemory("the matrix library ran out of host memory; lower train.micro_batch_size");
  static std::atomic<bool> has_warned = false;
  if (widened && !has_warned.exchange(true))
    warn("oneDNN refused a bf16 product, so such products are widened to fp32, which is slower");
}

TiledProduct::TiledProduct(ProductWorkspace& workspace, const Tiling& tiling, Tensor out, Tensor a, Tensor b,
                           MatmulOptions options)
    : workspace_(&workspace),
      tiling_(tiling),
      out_(std::move(out)),
      a_(std::move(a)),
      b_(std::move(b)),
      options_(std::move(options)) {
  if (!tiling_.shares_b) return;
  packed_b_ = Tensor::empty(out_.device(), {b_.size(-2), round_up(b_.size(-1), kColumnUnit)});
  pack_factor({packed_b_.data<float>(), b_.size(-1)}, {matrix_of(b_, 0), is_transposed(b_)}, b_.size(-2));
}

void TiledProduct::run() const {
  if (tiling_.depth.count() > 1) return run_split();
  parallel_for(tile_count(), [&](int64_t index, int thread) { run_tile(index, thread); });
}

void TiledProduct::run_tile(int64_t index, int thread) const {
  const Task task = task_at(index, thread);
  if (workspace_->sums) {
    const Block sum{workspace_->sums->of(thread), sum_pitch()};
    multiply(task, part(task, tiling_.depth[0], sum));
    write_sum(task, sum, 1);
  } else {
    TileProduct product = part(task, tiling_.depth[0], tile_of(out_, task.item, task.tile));
    product.beta = options_.beta;
    product.addend = addend_of(task);
    product.bias = Values(options_.bias) + task.tile.cols.first;
    multiply(task, product);
  }
  mirror(task);
}

void TiledProduct::run_split() const {
  const int64_t pieces = tiling_.depth.count();
  const int64_t tiles = tile_count();
  const Tensor sums = Tensor::empty(out_.device(), {tiles * pieces, sum_floats()});
  const auto sum = [&](int64_t index) { return Block{sums.data<float>() + index * sum_floats(), sum_pitch()}; };
  parallel_for(tiles * pieces, [&](int64_t index, int thread) {
    const Task task = task_at(index / pieces, thread);
    multiply(task, part(task, tiling_.depth[index % pieces], sum(index)));
  });
  parallel_for(tiles,
               [&](int64_t index, int thread) { write_sum(task_at(index, thread), sum(index * pieces), pieces); });
}

// out = alpha a b, and no other term.
TileProduct TiledProduct::part(const Task& task, Range depth, Block out) const {
  return {.a = {matrix_of(a_, task.item), is_transposed(a_), options_.a_triangle},
          .b = {matrix_of(b_, task.item), is_transposed(b_), options_.b_triangle},
          .packed_b = {packed_b_.data<float>(), b_.size(-1)},
          .tile = task.tile,
          .depth = depth,
          .alpha = options_.alpha,
          .out = out,
          .lower_only = tiling_.symmetric};
}

void TiledProduct::multiply(const Task& task, const TileProduct& product) const {
  float* const scratch = workspace_->panels.of(task.thread);
  if (workspace_->library == GemmLibrary::builtin) return multiply_packed(product, scratch);
  const LibraryOutcome outcome = multiply_with_library(workspace_->library, product, scratch);
  if (outcome == LibraryOutcome::out_of_memory) workspace_->failed = true;
  if (outcome == LibraryOutcome::widened) workspace_->widened = true;
}

// Of a symmetric result this also writes unset values above the diagonal, which mirror() then replaces.
void TiledProduct::write_sum(const Task& task, Block parts, int64_t part_count) const {
  const BlockSum terms{.parts = parts,
                       .part_count = part_count,
                       .part_stride = sum_floats(),
                       .beta = options_.beta,
                       .addend = addend_of(task),
                       .bias = Values(options_.bias) + task.tile.cols.first};
  sum_blocks(tile_of(out_, task.item, task.tile), terms, task.tile.rows.size, task.tile.cols.size);
}

void TiledProduct::mirror(const Task& task) const {
  if (!tiling_.symmetric) return;
  const auto& [rows, cols] = task.tile;
  const Block tile = tile_of(out_, task.item, task.tile);
  if (rows.first == cols.first) return mirror_square(tile, rows.size);
  transpose_block(tile_of(out_, task.item, {cols, rows}), tile, rows.size, cols.size);
}

TiledProduct::Task TiledProduct::task_at(int64_t index, int thread) const {
  return {index / tiling_.tile_count(), tiling_.tile(index % tiling_.tile_count()), thread};
}

Block TiledProduct::addend_of(const Task& task) const {
  if (options_.beta == 0) return {};
  return tile_of(options_.addend ? options_.addend : out_, task.item, task.tile);
}

}  // namespace lathe::cpu
