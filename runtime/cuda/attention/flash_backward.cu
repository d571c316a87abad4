// Attention's backward pass on the tensor cores. attention.h has the formulas.
//
// The gradients of wide heads do not fit in registers beside the factors. So dk and dv then get a kernel each, and a
// thread block may compute only Width columns of a gradient: blockIdx.y says which. Each part recomputes p.
#include "runtime/cuda/attention/flash.cuh"

namespace lathe::cuda {
namespace {

// p, from a score before it is scaled.
__device__ float probability(float score, float to_log2, QueryStats stats) {
  return fast_exp2(fmaf(score, to_log2, -stats.lse * kLog2E));
}

template <int Width, int D>
__device__ int first_column() {
  return Width == D ? 0 : static_cast<int>(blockIdx.y) * Width;
}

// c += a b, over this thread block's columns of b [Depth, D].
template <int D, int M, int Width, int Depth>
__device__ void add_to_columns(Sums<M, Width>& c, const Factor<M, Depth>& a, const SharedRow<D>* b) {
  const int row = lane_index() % 16;
  const int col = first_column<Width, D>() + lane_index() / 16 * 8;
  add_tile_matmuls(c, a, [&](int k, int n, uint32_t(&registers)[4]) {
    load_tiles_transposed(registers, &b[16 * k + row][16 * n + col]);
  });
}

// Each warp owns queries, and reads Cols keys at a time.
template <class F, int M, int Cols, int Width>
__global__ void __launch_bounds__(kFlashThreads)
    flash_dq_kernel(Qkv<BFloat16> d, const BFloat16* dout, const QueryStats* stats, Qkv<BFloat16> in,
                    AttentionShape shape) {
  const OwnRows<M> own(shape, shape.heads, true);
  const SeenKeys<F, M> seen(shape, own);
  const auto q = own_factor<F, KeyStage<F>>(in.q + shape.queries(own.b, own.head), shape.q_pitch, own, shape.time);
  const Factor<M, F::kDv> own_dout(dout + shape.outputs(own.b, own.head), shape.out_pitch(), own.first, shape.time);
  const float to_log2 = shape.scale * kLog2E;
  QueryStats own_stats[2 * M];
  LATHE_UNROLL
  for (int lane_row = 0; lane_row < 2 * M; ++lane_row) {
    own_stats[lane_row] =
        stats[shape.stats(own.b, own.head) + smaller(own.first + fragment_row(lane_row), shape.time - 1)];
  }

  Sums<M, Width> dq;
  stream_keys<Cols>(in, shape, own, seen, [&](const SharedRow<F::kD>* k, const SharedRow<F::kDv>* v, int first_key) {
    Sums<M, Cols> p = matmul_transposed<Cols>(q, k);
    seen.hide_others(p, first_key);
    p.for_each([&](float& x, int lane_row, int) { x = probability(x, to_log2, own_stats[lane_row]); });
    Sums<M, Cols> ds = matmul_transposed<Cols>(own_dout, v);
    ds.for_each([&](float& x, int lane_row, int) { x -= own_stats[lane_row].delta; });
    ds.multiply_by(p);
    add_to_columns<F::kD>(dq, Factor<M, Cols>(ds), k);
  });
  dq.for_each([&](float& x, int, int) { x *= shape.scale; });
  dq.write(d.q + shape.queries(own.b, own.head) + first_column<Width, F::kD>(), shape.q_pitch, own.first, shape.time);
}

// The first query that no longer sees this key, by bisection: first_key never falls.
__device__ int end_of_queries(const AttentionShape& shape, int64_t b, int key) {
  int seeing = key;
  int end = shape.time;
  while (end - seeing > 1) {
    const int middle = seeing + (end - seeing) / 2;
    if (shape.first_key(b, middle) <= key) {
      seeing = middle;
    } else {
      end = middle;
    }
  }
  return end;
}

// The queries that see the keys of a thread block.
template <class F>
struct SeeingQueries {
  static constexpr int kKeys = OwnRows<1>::kPerWarp;

  int block_end;
  int warp_end;
  int row_ends[2] = {};
  int first_key;

  __device__ SeeingQueries(const AttentionShape& shape, const OwnRows<1>& own)
      : block_end(shape.time), warp_end(shape.time), first_key(own.first) {
    if constexpr (F::kIsMasked) {
      // A lane searches for each of the warp's keys, and the other lanes for the thread block's last.
      const int key = lane_index() < kKeys ? own.first + lane_index() : own.block_first + OwnRows<1>::kPerBlock - 1;
      const int end = end_of_queries(shape, own.b, smaller(key, shape.time - 1));
      block_end = __shfl_sync(kAllLanes, end, kKeys);
      warp_end = __shfl_sync(kAllLanes, end, kKeys - 1);
      row_ends[0] = __shfl_sync(kAllLanes, end, fragment_row(0));
      row_ends[1] = __shfl_sync(kAllLanes, end, fragment_row(1));
    }
  }

  // Zeroes p [keys, queries] for the other queries.
  template <int Cols>
  __device__ void hide_others(Sums<1, Cols>& p, int first_query) const {
    if (F::kIsMasked && first_query + Cols > row_ends[0]) {
      p.for_each([&](float& x, int lane_row, int col) { x = first_query + col < row_ends[lane_row] ? x : 0; });
    }
    if (first_query >= first_key + kKeys) return;
    p.for_each(
        [&](float& x, int lane_row, int col) { x = first_query + col < first_key + fragment_row(lane_row) ? 0 : x; });
  }
};

template <class F>
struct QueryStage {
  Tile<F::kTileRows, F::kD> q;
  Tile<F::kTileRows, F::kDv> dout;
  alignas(16) QueryStats stats[F::kTileRows];
};

// Each warp owns 16 keys, and reads Cols queries at a time, from every query head of its group. All matrices are
// transposed: [keys, queries]. A query past the end has zeros for q, dout and its stats, and so adds nothing. The
// compiler drops the registers of a gradient that is not wanted.
template <class F, int Cols, int Width, bool WantsDk, bool WantsDv>
__global__ void __launch_bounds__(kFlashThreads)
    flash_dkv_kernel(Qkv<BFloat16> d, const BFloat16* dout, const QueryStats* stats, Qkv<BFloat16> in,
                     AttentionShape shape) {
  constexpr int kRows = F::kTileRows;
  static_assert(OwnRows<1>::kPerBlock % kRows == 0);
  const OwnRows<1> own(shape, shape.kv_heads, false);
  const SeeingQueries<F> seeing(shape, own);
  const auto k = own_factor<F, QueryStage<F>>(in.k + shape.keys(own.b, own.head), shape.k_pitch, own, shape.time);
  const Factor<1, F::kDv> v(in.v + shape.values(own.b, own.head), shape.v_pitch, own.first, shape.time);
  const float to_log2 = shape.scale * kLog2E;
  const auto group = static_cast<int>(shape.group_size());
  const auto first_query_of = [&](int step) { return own.block_first + step / group * kRows; };

  const auto fetch = [&](QueryStage<F>& stage, int step) {
    const int64_t head = own.head * group + step % group;
    const int first = first_query_of(step);
    stage.q.fetch(in.q + shape.queries(own.b, head), shape.q_pitch, first, shape.time);
    stage.dout.fetch(dout + shape.outputs(own.b, head), shape.out_pitch(), first, shape.time);
    const int pair = 2 * block_thread();
    if (pair < kRows) copy_async(&stage.stats[pair], stats + shape.stats(own.b, head) + first + pair, true);
  };

  Sums<1, Width> dk;
  Sums<1, F::kDv> dv;
  const auto use = [&](const QueryStage<F>& stage, int step) {
    const int tile_first = first_query_of(step);
    LATHE_NO_UNROLL
    for (int row = 0; row < kRows; row += Cols) {
      const int first_query = tile_first + row;
      if (first_query + Cols <= own.first || first_query >= seeing.warp_end || own.first >= shape.time) continue;
      Sums<1, Cols> p = matmul_transposed<Cols>(k, stage.q.rows + row);
      p.for_each([&](float& x, int, int col) { x = probability(x, to_log2, stage.stats[row + col]); });
      seeing.hide_others(p, first_query);
      if (WantsDv) add_matmul(dv, Factor<1, Cols>(p), stage.dout.rows + row);
      if (!WantsDk) continue;
      Sums<1, Cols> ds = matmul_transposed<Cols>(v, stage.dout.rows + row);
      ds.for_each([&](float& x, int, int col) { x -= stage.stats[row + col].delta; });
      ds.multiply_by(p);
      add_to_columns<F::kD>(dk, Factor<1, Cols>(ds), stage.q.rows + row);
    }
  };
  stream_tiles<QueryStage<F>>(group * static_cast<int>(ceil_div(seeing.block_end - own.block_first, kRows)), fetch,
                              use);

  if (WantsDk) {
    dk.for_each([&](float& x, int, int) { x *= shape.scale; });
    dk.write(d.k + shape.keys(own.b, own.head) + first_column<Width, F::kD>(), shape.k_pitch, own.first, shape.time);
  }
  if (WantsDv) dv.write(d.v + shape.values(own.b, own.head), shape.v_pitch, own.first, shape.time);
}

}  // namespace

void flash_backward(const AttentionArgs& args, const AttentionGradients& gradients, const QueryStats* stats) {
  const AttentionShape shape(args);
  const auto run = [&](const char* name, auto* kernel, dim3 grid, unsigned parts, size_t bytes) {
    launch(name, kernel, {grid.x, parts}, kFlashThreads, bytes, Qkv<BFloat16>(gradients),
           gradients.dout.data<BFloat16>(), stats, Qkv<BFloat16>(args), shape);
  };
  const dim3 key_grid = OwnRows<1>::grid(shape, shape.kv_heads);
  dispatch_flavor(args, [&]<class F>() {
    // The largest tiles that stay in registers.
    constexpr int kM = F::kD <= 64 ? 2 : 1;
    constexpr int kKeys = F::kD == 64 ? 16 : 32;
    constexpr int kQueries = F::kD <= 64 || F::kIsWide ? 32 : 16;
    constexpr int kParts = F::kD == 256 ? 2 : 1;
    constexpr int kWidth = F::kD / kParts;
    run("flash_dq", &flash_dq_kernel<F, kM, kKeys, kWidth>, OwnRows<kM>::grid(shape, shape.heads), kParts,
        shared_bytes<F, KeyStage<F>>());
    constexpr size_t kBytes = shared_bytes<F, QueryStage<F>>();
    if constexpr (!F::kIsWide) {
      run("flash_dkv", &flash_dkv_kernel<F, kQueries, kWidth, true, true>, key_grid, 1, kBytes);
    } else {
      run("flash_dk", &flash_dkv_kernel<F, kQueries, kWidth, true, false>, key_grid, kParts, kBytes);
      run("flash_dv", &flash_dkv_kernel<F, kQueries, kWidth, false, true>, key_grid, 1, kBytes);
    }
  });
}

}  // namespace lathe::cuda
