// Matrix products: our threads take tiles of the output (tiling.h), and the library multiplies each one.
#include <algorithm>
#include <atomic>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/cpu/blocks.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/tiling.h"
#include "runtime/error.h"
#include "runtime/host/parallel.h"
#include "runtime/tensor_math.h"

namespace lathe::cpu {
namespace {

// The depth of one library call: its pieces of a and b stay in the L2 cache.
constexpr int64_t kPanelDepth = 256;
// A tile on the diagonal of a symmetric result is computed as a staircase with steps this wide.
constexpr int64_t kStairWidth = 32;
// Rows a multiple of this many floats apart fall into a few cache sets, and evict each other: walking down them
// halves the speed.
constexpr int64_t kAliasingPitch = 256;
constexpr int64_t kUsesWorthACopy = 96;

// One matrix of a batch, as it is stored.
Block matrix_of(const Tensor& x, int64_t item, int pitch_dim = -2) {
  return {Values(x) + (x.dims() == 3 ? item * x.stride(0) : 0), x.stride(pitch_dim)};
}

bool library_can_address(Block block, int64_t cols) {
  return block.first.is_fp32() && block.pitch >= cols && block.pitch <= std::numeric_limits<int32_t>::max();
}

// The part of a factor that one library call reads.
struct Panel {
  Range rows;
  Range cols;
  int depth_dim;  // the dimension that the product sums over
  int64_t uses;   // the multiply-adds that each element takes part in
};

// The panel where it lies, or an fp32 copy in `buffer` where that is needed or faster.
GemmInput prepare(const Tensor& x, int64_t item, Panel panel, float* buffer) {
  auto [rows, cols, depth_dim, uses] = panel;
  const bool transposed = x.stride(-1) != 1 && x.size(-1) != 1;
  if (transposed) std::swap(rows, cols);
  const int pitch_dim = transposed ? -1 : -2;
  const Block stored = matrix_of(x, item, pitch_dim).from(rows.first, cols.first);
  if (library_can_address(stored, cols.size)) {
    const bool thrashes = pitch_dim == depth_dim && stored.pitch % kAliasingPitch == 0;
    if (uses < kUsesWorthACopy || !(transposed || thrashes)) return {stored.first.fp32(), stored.pitch, transposed};
    if (transposed) {  // the library is fastest on plain rows
      transpose_block({buffer, spread_pitch(rows.size)}, stored, rows.size, cols.size);
      return {buffer, spread_pitch(rows.size), false};
    }
  }
  copy_block({buffer, spread_pitch(cols.size)}, stored, rows.size, cols.size);
  return {buffer, spread_pitch(cols.size), transposed};
}

// Room for a copy of a rows x cols matrix, or of its transpose.
int64_t buffer_floats(int64_t rows, int64_t cols) {
  return std::max(rows * spread_pitch(cols), cols * spread_pitch(rows));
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

// What the threads need for tiles of up to rows x cols.
struct Workspace {
  Workspace(GemmLibrary gemm_library, const Tensor& out, int64_t rows, int64_t cols)
      : library(gemm_library),
        a_panels(out.device(), buffer_floats(rows, kPanelDepth)),
        b_panels(out.device(), buffer_floats(cols, kPanelDepth)) {
    if (!library_can_address(matrix_of(out, 0), out.size(-1))) sums.emplace(out.device(), rows * spread_pitch(cols));
  }

  void throw_if_failed() const {
    if (failed) throw OutOfMemory("the matrix library ran out of host memory; lower train.micro_batch_size");
  }

  GemmLibrary library;
  Scratch a_panels;
  Scratch b_panels;
  std::optional<Scratch> sums;  // where the library cannot write the output itself
  std::atomic<bool> failed = false;
};

class TiledProduct {
 public:
  TiledProduct(Workspace& workspace, const Tiling& tiling, Tensor out, Tensor a, Tensor b, MatmulOptions options)
      : workspace_(&workspace),
        tiling_(tiling),
        out_(std::move(out)),
        a_(std::move(a)),
        b_(std::move(b)),
        options_(std::move(options)) {}

  int64_t tile_count() const { return (out_.dims() == 3 ? out_.size(0) : 1) * tiling_.tile_count(); }

  void run() const {
    if (tiling_.depth.count() > 1) return run_split();
    parallel_for(tile_count(), [&](int64_t index, int thread) { run_tile(index, thread); });
  }

  // Over the whole depth.
  void run_tile(int64_t index, int thread) const {
    const Task task = task_at(index, thread);
    if (workspace_->sums) {
      const Block sum{workspace_->sums->of(thread), sum_pitch()};
      multiply(task, tiling_.depth[0], sum, 0);
      write_sum(task, sum, 1, options_.beta != 0);
    } else {  // the library applies beta, unless there is a separate addend
      const bool separate_addend = options_.beta != 0 && addend().raw() != out_.raw();
      const Block out = tile_of(out_, task);
      multiply(task, tiling_.depth[0], out, separate_addend ? 0 : options_.beta);
      if (separate_addend || options_.bias) write_sum(task, out, 1, separate_addend);
    }
    mirror(task);
  }

 private:
  struct Task {
    int64_t item;
    Tile tile;
    int thread;
  };

  void run_split() const {
    const int64_t pieces = tiling_.depth.count();
    const int64_t tiles = tile_count();
    const Tensor sums = Tensor::empty(out_.device(), {tiles * pieces, sum_floats()});
    const auto sum = [&](int64_t index) { return Block{sums.data<float>() + index * sum_floats(), sum_pitch()}; };
    parallel_for(tiles * pieces, [&](int64_t index, int thread) {
      multiply(task_at(index / pieces, thread), tiling_.depth[index % pieces], sum(index), 0);
    });
    parallel_for(tiles, [&](int64_t index, int thread) {
      write_sum(task_at(index, thread), sum(index * pieces), pieces, options_.beta != 0);
    });
  }

  // sum = alpha a[tile's rows, depth] b[depth, tile's cols] + beta sum
  void multiply(const Task& task, Range depth, Block sum, float beta) const {
    const auto& [rows, cols] = task.tile;
    const Cut panels = even_cut(depth.size, kPanelDepth, kCacheLineFloats);
    const Cut stairs{cols.size, on_diagonal(task) ? kStairWidth : cols.size};
    for (int64_t p = 0; p < panels.count(); ++p) {
      const Range inner{depth.first + panels[p].first, panels[p].size};
      const GemmInput a = prepare(a_, task.item, {rows, inner, -1, cols.size}, workspace_->a_panels.of(task.thread));
      const GemmInput b = prepare(b_, task.item, {inner, cols, -2, rows.size}, workspace_->b_panels.of(task.thread));
      for (int64_t s = 0; s < stairs.count(); ++s) {
        const auto [corner, width] = stairs[s];
        const Gemm gemm{.m = rows.size - corner,
                        .n = width,
                        .k = inner.size,
                        .alpha = options_.alpha,
                        .a = {a.data + corner * (a.transposed ? 1 : a.pitch), a.pitch, a.transposed},
                        .b = {b.data + corner * (b.transposed ? b.pitch : 1), b.pitch, b.transposed},
                        .beta = p == 0 ? beta : 1,
                        .c = sum.from(corner, corner).first.fp32(),
                        .c_pitch = sum.pitch};
        if (!run_gemm(workspace_->library, gemm)) workspace_->failed = true;
      }
    }
  }

  // On the diagonal this also writes unset values above the staircase, which mirror() then replaces.
  void write_sum(const Task& task, Block parts, int64_t part_count, bool with_addend) const {
    const BlockSum terms{.parts = parts,
                         .part_count = part_count,
                         .part_stride = sum_floats(),
                         .beta = options_.beta,
                         .addend = with_addend ? tile_of(addend(), task) : Block{},
                         .bias = Values(options_.bias) + task.tile.cols.first};
    sum_blocks(tile_of(out_, task), terms, task.tile.rows.size, task.tile.cols.size);
  }

  void mirror(const Task& task) const {
    const auto& [rows, cols] = task.tile;
    if (on_diagonal(task)) {
      mirror_square(tile_of(out_, task), rows.size);
    } else if (tiling_.symmetric) {
      const Block image = matrix_of(out_, task.item).from(cols.first, rows.first);
      transpose_block(image, tile_of(out_, task), rows.size, cols.size);
    }
  }

  const Tensor& addend() const { return options_.addend ? options_.addend : out_; }
  Task task_at(int64_t index, int thread) const {
    return {index / tiling_.tile_count(), tiling_.tile(index % tiling_.tile_count()), thread};
  }
  static Block tile_of(const Tensor& x, const Task& task) {
    return matrix_of(x, task.item).from(task.tile.rows.first, task.tile.cols.first);
  }
  bool on_diagonal(const Task& task) const { return tiling_.symmetric && task.tile.rows.first == task.tile.cols.first; }
  int64_t sum_pitch() const { return spread_pitch(tiling_.cols.step); }
  int64_t sum_floats() const { return tiling_.rows.step * sum_pitch(); }

  Workspace* workspace_;
  Tiling tiling_;
  Tensor out_;
  Tensor a_;
  Tensor b_;
  MatmulOptions options_;
};

// The products of one grouped call. The threads share the tiles of all of them, and so meet at one barrier.
class ProductGroup {
 public:
  ProductGroup(GemmLibrary library, const Tensor& out, const Tensor& offsets, bool accumulate)
      : workspace_(library, out, kTileRows, kTileCols), groups_(offsets.numel() - 1), beta_(accumulate ? 1 : 0) {}

  void add(const Tensor& out, const Tensor& a, const Tensor& b) {
    const Tiling tiling = plan_group_tiling(out.size(0), out.size(1), a.size(1), groups_);
    const TiledProduct& product = products_.emplace_back(workspace_, tiling, out, a, b, MatmulOptions{.beta = beta_});
    const int64_t work = tiling.rows.step * tiling.cols.step * a.size(1);
    for (int64_t tile = 0; tile < product.tile_count(); ++tile) tasks_.push_back({products_.size() - 1, tile, work});
  }

  void run() {
    std::ranges::sort(tasks_, std::greater(), &Task::work);
    parallel_for(std::ssize(tasks_),
                 [&](int64_t i, int thread) { products_[tasks_[i].product].run_tile(tasks_[i].tile, thread); });
    workspace_.throw_if_failed();
  }

 private:
  struct Task {
    size_t product;
    int64_t tile;
    int64_t work;
  };

  Workspace workspace_;
  int64_t groups_;
  float beta_;
  std::vector<TiledProduct> products_;
  std::vector<Task> tasks_;
};

Tensor rows_of_group(const Tensor& x, const Tensor& offsets, int64_t group) {
  return x.sliced(0, offsets.data<int32_t>()[group], offsets.data<int32_t>()[group + 1]);
}

}  // namespace

void CpuDevice::matmul(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  const Tiling tiling = plan_tiling(out.size(-2), out.size(-1), a.size(-1), options.symmetric);
  Workspace workspace(gemm_library_, out, tiling.rows.step, tiling.cols.step);
  TiledProduct(workspace, tiling, out, a, b, options).run();
  workspace.throw_if_failed();
}

void CpuDevice::grouped_matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& offsets,
                               bool accumulate) {
  ProductGroup products(gemm_library_, out, offsets, accumulate);
  for (int64_t e = 0; e < b.size(0); ++e) {
    const Tensor rows = rows_of_group(a, offsets, e);
    if (rows.size(0) > 0) products.add(rows_of_group(out, offsets, e), rows, b.at(e));
  }
  products.run();
}

void CpuDevice::grouped_outer_product(const GradientTarget& out, const Tensor& a, const Tensor& b,
                                      const Tensor& offsets) {
  ProductGroup products(gemm_library_, out.tensor, offsets, out.accumulate);
  for (int64_t e = 0; e < out.tensor.size(0); ++e) {
    const Tensor rows = rows_of_group(a, offsets, e);
    if (rows.size(0) > 0) {
      products.add(out.tensor.at(e), rows.transposed(), rows_of_group(b, offsets, e));
    } else if (!out.accumulate) {
      fill(out.tensor.at(e), 0);
    }
  }
  products.run();
}

}  // namespace lathe::cpu
