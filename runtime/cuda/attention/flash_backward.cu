// Attention's backward pass on the tensor cores. attention.h has the formulas.
#include "runtime/cuda/attention/flash.cuh"

namespace lathe::cuda {
namespace {

// p, from a score before it is scaled.
__device__ float probability(float score, float to_log2, QueryStats stats) {
  return fast_exp2(fmaf(score, to_log2, -stats.lse * kLog2E));
}

// Each warp owns queries, and reads Cols keys at a time.
template <int D, int M, int Cols>
__global__ void __launch_bounds__(kFlashThreads)
    flash_dq_kernel(Qkv<BFloat16> d, const BFloat16* dout, const QueryStats* stats, Qkv<BFloat16> in,
                    AttentionShape shape) {
  const OwnRows<M> own(shape, shape.heads, true);
  const Factor<M, D> q(in.q + shape.queries(own.b, own.head), shape.q_pitch, own.first, shape.time);
  const Factor<M, D> own_dout(dout + shape.outputs(own.b, own.head), shape.out_pitch(), own.first, shape.time);
  const float to_log2 = shape.scale * kLog2E;
  QueryStats own_stats[2 * M];
  LATHE_UNROLL
  for (int lane_row = 0; lane_row < 2 * M; ++lane_row) {
    own_stats[lane_row] =
        stats[shape.stats(own.b, own.head) + smaller(own.first + fragment_row(lane_row), shape.time - 1)];
  }

  Sums<M, D> dq;
  stream_keys<D, Cols>(in, shape, own, [&](const SharedRow<D>* k, const SharedRow<D>* v, int first_key) {
    Sums<M, Cols> p = matmul_transposed<Cols>(q, k);
    hide_future_keys(p, own.first, first_key);
    p.for_each([&](float& x, int lane_row, int) { x = probability(x, to_log2, own_stats[lane_row]); });
    Sums<M, Cols> ds = matmul_transposed<Cols>(own_dout, v);
    ds.for_each([&](float& x, int lane_row, int) { x -= own_stats[lane_row].delta; });
    ds.multiply_by(p);
    add_matmul(dq, Factor<M, Cols>(ds), k);
  });
  dq.for_each([&](float& x, int, int) { x *= shape.scale; });
  dq.write(d.q + shape.queries(own.b, own.head), shape.q_pitch, own.first, shape.time);
}

template <int D>
struct QueryStage {
  Tile<D> q;
  Tile<D> dout;
  alignas(16) QueryStats stats[kTileRows];
};

// Each warp owns 16 keys, and reads Cols queries at a time, from every query head of its group. All matrices are
// transposed: [keys, queries]. A query past the end has zeros for q, dout and its stats, and so adds nothing.
template <int D, int Cols>
__global__ void __launch_bounds__(kFlashThreads)
    flash_dkv_kernel(Qkv<BFloat16> d, const BFloat16* dout, const QueryStats* stats, Qkv<BFloat16> in,
                     AttentionShape shape) {
  const OwnRows<1> own(shape, shape.kv_heads, false);
  static_assert(OwnRows<1>::kPerBlock % kTileRows == 0);
  const Factor<1, D> k(in.k + shape.keys(own.b, own.head), shape.k_pitch, own.first, shape.time);
  const Factor<1, D> v(in.v + shape.values(own.b, own.head), shape.v_pitch, own.first, shape.time);
  const float to_log2 = shape.scale * kLog2E;
  const auto group = static_cast<int>(shape.group_size());
  const auto first_query_of = [&](int step) { return own.block_first + step / group * kTileRows; };

  const auto fetch = [&](QueryStage<D>& stage, int step) {
    const int64_t head = own.head * group + step % group;
    const int first = first_query_of(step);
    stage.q.fetch(in.q + shape.queries(own.b, head), shape.q_pitch, first, shape.time);
    stage.dout.fetch(dout + shape.outputs(own.b, head), shape.out_pitch(), first, shape.time);
    const int pair = 2 * block_thread();
    if (pair < kTileRows) copy_async(&stage.stats[pair], stats + shape.stats(own.b, head) + first + pair, true);
  };

  Sums<1, D> dk;
  Sums<1, D> dv;
  const auto use = [&](const QueryStage<D>& stage, int step) {
    const int tile_first = first_query_of(step);
    LATHE_NO_UNROLL
    for (int row = 0; row < kTileRows; row += Cols) {
      const int first_query = tile_first + row;
      if (first_query + Cols <= own.first || first_query >= shape.time || own.first >= shape.time) continue;
      Sums<1, Cols> p = matmul_transposed<Cols>(k, stage.q.rows + row);
      p.for_each([&](float& x, int, int col) { x = probability(x, to_log2, stage.stats[row + col]); });
      if (first_query < own.first + OwnRows<1>::kPerWarp) {
        p.for_each([&](float& x, int lane_row, int col) {
          x = first_query + col < own.first + fragment_row(lane_row) ? 0 : x;
        });
      }
      add_matmul(dv, Factor<1, Cols>(p), stage.dout.rows + row);
      Sums<1, Cols> ds = matmul_transposed<Cols>(v, stage.dout.rows + row);
      ds.for_each([&](float& x, int, int col) { x -= stage.stats[row + col].delta; });
      ds.multiply_by(p);
      add_matmul(dk, Factor<1, Cols>(ds), stage.q.rows + row);
    }
  };
  stream_tiles<QueryStage<D>>(group * static_cast<int>(ceil_div(shape.time - own.block_first, kTileRows)), fetch, use);

  dk.for_each([&](float& x, int, int) { x *= shape.scale; });
  dk.write(d.k + shape.keys(own.b, own.head), shape.k_pitch, own.first, shape.time);
  dv.write(d.v + shape.values(own.b, own.head), shape.v_pitch, own.first, shape.time);
}

}  // namespace

void flash_backward(const AttentionArgs& args, const AttentionGradients& gradients, const QueryStats* stats) {
  const AttentionShape shape(args);
  const Qkv<BFloat16> in(args);
  const Qkv<BFloat16> d(gradients);
  const BFloat16* dout = gradients.dout.data<BFloat16>();
  dispatch_head_size(shape.head_dim, [&]<int D>() {
    // The largest tiles that stay in registers.
    constexpr int kM = D <= 64 ? 2 : 1;
    constexpr int kKeys = D == 64 ? 16 : 32;
    constexpr int kQueries = D <= 64 ? 32 : 16;
    launch("flash_dq", flash_dq_kernel<D, kM, kKeys>, OwnRows<kM>::grid(shape, shape.heads), kFlashThreads,
           2 * sizeof(KeyStage<D>), d, dout, stats, in, shape);
    launch("flash_dkv", flash_dkv_kernel<D, kQueries>, OwnRows<1>::grid(shape, shape.kv_heads), kFlashThreads,
           2 * sizeof(QueryStage<D>), d, dout, stats, in, shape);
  });
}

}  // namespace lathe::cuda
