// What the tensor-core attention kernels share, after FlashAttention-2 (Dao 2023, arXiv:2307.08691).
//
// Each warp keeps 16 M rows of one side (queries or keys) in registers, along with their results. The other side
// streams through shared memory in tiles, and the next tile is fetched while this one is used. A thread block
// fetches only the tiles that the mask shows to its rows, and a warp multiplies only the parts that it shows to its
// own.
#pragma once

#include <cstdint>

#include "runtime/cuda/attention/attention.h"
#include "runtime/cuda/fragments.cuh"

namespace lathe::cuda {

inline constexpr int kFlashWarps = 4;
inline constexpr int kFlashThreads = kFlashWarps * kWarpSize;

// What a kernel is compiled for. Without IsMasked it has only the causal mask, and no instruction for the others.
template <int D, int Dv, bool IsMasked>
struct Flavor {
  static constexpr int kD = D;
  static constexpr int kDv = Dv;
  static constexpr bool kIsMasked = IsMasked;
  static constexpr bool kIsWide = D > 128;
  static constexpr int kTileRows = kIsWide ? 32 : 64;  // all must fit the 99 KiB of shared memory that every card has
  static_assert(kStatsPadding % kTileRows == 0);
};

// Calls body.operator()<Flavor>(), for head sizes that has_flash_kernels.
template <bool IsMasked, class Body>
void dispatch_head_sizes(int64_t head_dim, const Body& body) {
  if (head_dim == 32) return body.template operator()<Flavor<32, 32, IsMasked>>();
  if (head_dim == 64) return body.template operator()<Flavor<64, 64, IsMasked>>();
  if (head_dim == 96) return body.template operator()<Flavor<96, 96, IsMasked>>();
  if (head_dim == 128) return body.template operator()<Flavor<128, 128, IsMasked>>();
  if (head_dim == 192) return body.template operator()<Flavor<192, 128, IsMasked>>();
  body.template operator()<Flavor<256, 256, IsMasked>>();
}

template <class Body>
void dispatch_flavor(const AttentionArgs& args, const Body& body) {
  if (args.mask.is_causal_only()) return dispatch_head_sizes<false>(args.q.size(3), body);
  dispatch_head_sizes<true>(args.q.size(3), body);
}

// The rows that a thread block and its warps own. The thread blocks of one head are neighbours, so they share the
// cache. The one with the most work starts first: it has the last queries, or the first keys.
template <int M>
struct OwnRows {
  static constexpr int kPerWarp = 16 * M;
  static constexpr int kPerBlock = kFlashWarps * kPerWarp;

  static dim3 grid(const AttentionShape& shape, int64_t heads) {
    return grid_of(shape.batch * heads * ceil_div(shape.time, kPerBlock));
  }

  int64_t b;
  int64_t head;
  int block_first;
  int first;  // of this warp

  __device__ OwnRows(const AttentionShape& shape, int64_t heads, bool last_first) {
    const auto blocks = static_cast<unsigned>(ceil_div(shape.time, kPerBlock));
    const unsigned block = blockIdx.x % blocks;
    b = blockIdx.x / blocks / heads;
    head = blockIdx.x / blocks % heads;
    block_first = static_cast<int>(last_first ? blocks - 1 - block : block) * kPerBlock;
    first = block_first + warp_index() * kPerWarp;
  }
};

template <int Rows, int D>
struct alignas(16) Tile {
  SharedRow<D> rows[Rows];

  // The thread block starts to copy rows first, first + 1, ... of a matrix. Rows from `count` on become zeros.
  __device__ void fetch(const BFloat16* matrix, int64_t stride, int first, int count) {
    constexpr int kLanes = D % 64 == 0 ? 8 : 4;  // side by side in a row, with 8 elements each
    constexpr int kRowsAtOnce = kFlashThreads / kLanes;
    const int own_row = block_thread() / kLanes;
    const int own_col = block_thread() % kLanes * 8;
    const BFloat16* source = matrix + (first + own_row) * stride + own_col;
    LATHE_UNROLL
    for (int row = 0; row < Rows; row += kRowsAtOnce, source += kRowsAtOnce * stride) {
      const bool valid = row < count - first - own_row;
      LATHE_UNROLL
      for (int col = 0; col < D; col += kLanes * 8) {
        copy_async(&rows[own_row + row][own_col + col], (valid ? source : matrix) + col, valid);
      }
    }
  }
};

// Runs use(stage, step) for each step, after fetch(stage, step) has filled that stage. The launch provides two stages.
template <class Stage, class Fetch, class Use>
__device__ void stream_tiles(int steps, Fetch fetch, Use use) {
  Stage* stages = dynamic_shared<Stage>();
  fetch(stages[0], 0);
  for (int step = 0; step < steps; ++step) {
    wait_for_copies();
    __syncthreads();  // this step's tiles are here, and every warp is done with the previous step's
    if (step + 1 < steps) fetch(stages[(step + 1) % 2], step + 1);
    use(stages[step % 2], step);
  }
}

// A Factor<1, D> that leaves the registers free. Each thread keeps its own elements in shared memory.
template <int D>
struct SharedFactor {
  struct alignas(16) Part {
    Factor<1, 16> columns;
  };
  static constexpr size_t kBytes = sizeof(Part) * kFlashThreads * D / 16;

  Part* parts;  // [D / 16, threads], from this thread's first

  __device__ SharedFactor(void* memory, const BFloat16* matrix, int64_t stride, int first, int rows)
      : parts(static_cast<Part*>(memory) + block_thread()) {
    LATHE_NO_UNROLL
    for (int k = 0; k < D / 16; ++k) parts[k * kFlashThreads] = {{matrix + 16 * k, stride, first, rows}};
  }
};

template <int Cols, int D>
__device__ Sums<1, Cols> matmul_transposed(const SharedFactor<D>& a, const SharedRow<D>* b) {
  const int row = lane_index() % 8 + lane_index() / 16 * 8;
  const int col = lane_index() / 8 % 2 * 8;
  Sums<1, Cols> c;
  LATHE_UNROLL
  for (int k = 0; k < D / 16; ++k) {
    const auto part = a.parts[k * kFlashThreads];
    add_tile_matmuls(c, part.columns, [&](int, int n, uint32_t(&registers)[4]) {
      load_tiles(registers, &b[16 * n + row][16 * k + col]);
    });
  }
  return c;
}

// A warp's own rows of q or k. Those of a wide head go to shared memory, behind the two stages.
template <class F, class Stage, int M>
__device__ auto own_factor(const BFloat16* matrix, int64_t stride, const OwnRows<M>& own, int rows) {
  if constexpr (F::kIsWide) {
    return SharedFactor<F::kD>(dynamic_shared<Stage>() + 2, matrix, stride, own.first, rows);
  } else {
    return Factor<M, F::kD>(matrix, stride, own.first, rows);
  }
}

template <class F, class Stage>
constexpr size_t shared_bytes() {
  return 2 * sizeof(Stage) + (F::kIsWide ? SharedFactor<F::kD>::kBytes : 0);
}

// The keys that the queries of a thread block see, for kernels that own queries.
template <class F, int M>
struct SeenKeys {
  int block_begin = 0;  // the start of a tile
  int warp_begin = 0;
  int row_begins[2 * M] = {};
  int first_query;

  __device__ SeenKeys(const AttentionShape& shape, const OwnRows<M>& own) : first_query(own.first) {
    if constexpr (F::kIsMasked) {
      const auto first_key = [&](int query) { return shape.first_key(own.b, smaller(query, shape.time - 1)); };
      block_begin = first_key(own.block_first) / F::kTileRows * F::kTileRows;
      warp_begin = first_key(own.first);
      LATHE_UNROLL
      for (int lane_row = 0; lane_row < 2 * M; ++lane_row) {
        row_begins[lane_row] = first_key(own.first + fragment_row(lane_row));
      }
    }
  }

  // Sets the scores [queries, keys] of the other keys to -infinity.
  template <int Cols>
  __device__ void hide_others(Sums<M, Cols>& scores, int first_key) const {
    if (F::kIsMasked && first_key < row_begins[2 * M - 1]) {
      scores.for_each([&](float& score, int lane_row, int col) {
        if (first_key + col < row_begins[lane_row]) score = -INFINITY;
      });
    }
    if (first_key + Cols - 1 <= first_query) return;
    scores.for_each([&](float& score, int lane_row, int col) {
      if (first_key + col > first_query + fragment_row(lane_row)) score = -INFINITY;
    });
  }
};

template <class F>
struct KeyStage {
  Tile<F::kTileRows, F::kD> k;
  Tile<F::kTileRows, F::kDv> v;
};

// Calls use(k rows, v rows, first key) for each group of Cols keys that any of this warp's queries sees.
template <int Cols, class F, int M, class Use>
__device__ void stream_keys(Qkv<BFloat16> in, const AttentionShape& shape, const OwnRows<M>& own,
                            const SeenKeys<F, M>& seen, Use use) {
  constexpr int kRows = F::kTileRows;
  constexpr bool kIsLikeK = F::kD == F::kDv;  // then one offset serves both
  const int64_t k_head = shape.keys(own.b, own.head / shape.group_size());
  const int64_t v_head = kIsLikeK ? k_head : shape.values(own.b, own.head / shape.group_size());
  const int block_end = smaller(own.block_first + OwnRows<M>::kPerBlock, shape.time);
  const int warp_end = own.first < shape.time ? smaller(own.first + OwnRows<M>::kPerWarp, shape.time) : 0;
  stream_tiles<KeyStage<F>>(
      static_cast<int>(ceil_div(block_end - seen.block_begin, kRows)),
      [&](KeyStage<F>& stage, int step) {
        const int first = seen.block_begin + step * kRows;
        stage.k.fetch(in.k + k_head, shape.k_pitch, first, shape.time);
        stage.v.fetch(in.v + v_head, kIsLikeK ? shape.k_pitch : shape.v_pitch, first, shape.time);
      },
      [&](const KeyStage<F>& stage, int step) {
        const int first = seen.block_begin + step * kRows;
        LATHE_NO_UNROLL
        for (int row = 0; row < kRows && first + row < warp_end; row += Cols) {
          if (F::kIsMasked && first + row + Cols <= seen.warp_begin) continue;
          use(stage.k.rows + row, stage.v.rows + row, first + row);
        }
      });
}

}  // namespace lathe::cuda
