// What the tensor-core attention kernels share, after FlashAttention-2 (Dao 2023, arXiv:2307.08691).
//
// Each warp keeps 16 M rows of one side (queries or keys) in registers, along with their results. The other side
// streams through shared memory in tiles, and the next tile is fetched while this one is used.
#pragma once

#include <cstdint>

#include "runtime/cuda/attention/attention.h"
#include "runtime/cuda/fragments.cuh"

namespace lathe::cuda {

inline constexpr int kFlashWarps = 4;
inline constexpr int kFlashThreads = kFlashWarps * kWarpSize;
inline constexpr int kTileRows = kStatsPadding;

// Calls body.operator()<D>(), for a head size that has_flash_kernels.
template <class Body>
void dispatch_head_size(int64_t head_dim, const Body& body) {
  if (head_dim == 32) return body.template operator()<32>();
  if (head_dim == 64) return body.template operator()<64>();
  return head_dim == 96 ? body.template operator()<96>() : body.template operator()<128>();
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

template <int D>
struct alignas(16) Tile {
  SharedRow<D> rows[kTileRows];

  // The thread block starts to copy rows first, first + 1, ... of a matrix. Rows from `count` on become zeros.
  __device__ void fetch(const BFloat16* matrix, int64_t stride, int first, int count) {
    constexpr int kLanes = D % 64 == 0 ? 8 : 4;  // side by side in a row, with 8 elements each
    constexpr int kRowsAtOnce = kFlashThreads / kLanes;
    const int own_row = block_thread() / kLanes;
    const int own_col = block_thread() % kLanes * 8;
    const BFloat16* source = matrix + (first + own_row) * stride + own_col;
    LATHE_UNROLL
    for (int row = 0; row < kTileRows; row += kRowsAtOnce, source += kRowsAtOnce * stride) {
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

template <int D>
struct KeyStage {
  Tile<D> k;
  Tile<D> v;
};

// For kernels that own queries: calls use(k rows, v rows, first key) for each group of Cols keys that this warp's
// queries can see.
template <int D, int Cols, int M, class Use>
__device__ void stream_keys(Qkv<BFloat16> in, const AttentionShape& shape, const OwnRows<M>& own, Use use) {
  const int64_t head = shape.keys(own.b, own.head / shape.group_size());  // in v too
  const int block_end = smaller(own.block_first + OwnRows<M>::kPerBlock, shape.time);
  const int warp_end = own.first < shape.time ? smaller(own.first + OwnRows<M>::kPerWarp, shape.time) : 0;
  stream_tiles<KeyStage<D>>(
      static_cast<int>(ceil_div(block_end, kTileRows)),
      [&](KeyStage<D>& stage, int step) {
        stage.k.fetch(in.k + head, shape.k_pitch, step * kTileRows, shape.time);
        stage.v.fetch(in.v + head, shape.k_pitch, step * kTileRows, shape.time);
      },
      [&](const KeyStage<D>& stage, int step) {
        LATHE_NO_UNROLL
        for (int row = 0; row < kTileRows && step * kTileRows + row < warp_end; row += Cols) {
          use(stage.k.rows + row, stage.v.rows + row, step * kTileRows + row);
        }
      });
}

// Sets the scores [queries, keys] of keys that come after their query to -infinity.
template <int M, int Cols>
__device__ void hide_future_keys(Sums<M, Cols>& scores, int first_query, int first_key) {
  if (first_key + Cols - 1 <= first_query) return;
  scores.for_each([&](float& score, int lane_row, int col) {
    if (first_key + col > first_query + fragment_row(lane_row)) score = -INFINITY;
  });
}

}  // namespace lathe::cuda
