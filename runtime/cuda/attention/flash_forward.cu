// Attention's forward pass on the tensor cores, with an online softmax: each row keeps its largest score so far, and
// scales its sums down whenever that score grows.
#include "runtime/cuda/attention/flash.cuh"

namespace lathe::cuda {
namespace {

template <int D, int M>
__global__ void __launch_bounds__(kFlashThreads)
    flash_forward_kernel(BFloat16* out, float* lse, Qkv<BFloat16> in, AttentionShape shape) {
  const OwnRows<M> own(shape, shape.heads, true);
  const Factor<M, D> q(in.q + shape.queries(own.b, own.head), shape.q_pitch, own.first, shape.time);
  const float to_log2 = shape.scale * kLog2E;

  Sums<M, D> result;
  Floats<2 * M> largest;  // of the scores times to_log2
  Floats<2 * M> sum{};    // this lane's part of the sum of 2^(score to_log2 - largest)
  LATHE_UNROLL
  for (int lane_row = 0; lane_row < 2 * M; ++lane_row) largest[lane_row] = -INFINITY;

  stream_keys<D, kTileRows>(in, shape, own, [&](const SharedRow<D>* k, const SharedRow<D>* v, int first_key) {
    Sums<M, kTileRows> scores = matmul_transposed<kTileRows>(q, k);
    hide_future_keys(scores, own.first, first_key);

    // A NaN slips past fmaxf, but reaches the sums.
    Floats<2 * M> tile_largest;
    LATHE_UNROLL
    for (int lane_row = 0; lane_row < 2 * M; ++lane_row) tile_largest[lane_row] = -INFINITY;
    scores.for_each(
        [&](float score, int lane_row, int) { tile_largest[lane_row] = fmaxf(tile_largest[lane_row], score); });
    Floats<2 * M> keep;
    LATHE_UNROLL
    for (int lane_row = 0; lane_row < 2 * M; ++lane_row) {
      const float previous = largest[lane_row];
      largest[lane_row] = fmaxf(previous, warp_max(tile_largest[lane_row], kLanesPerRow) * to_log2);
      keep[lane_row] = fast_exp2(previous - largest[lane_row]);
      sum[lane_row] *= keep[lane_row];
    }
    result.for_each([&](float& x, int lane_row, int) { x *= keep[lane_row]; });
    scores.for_each([&](float& score, int lane_row, int) {
      score = fast_exp2(fmaf(score, to_log2, -largest[lane_row]));
      sum[lane_row] += score;
    });
    add_matmul(result, Factor<M, kTileRows>(scores), v);
  });

  Floats<2 * M> inverse;
  LATHE_UNROLL
  for (int lane_row = 0; lane_row < 2 * M; ++lane_row) {
    const float row_sum = warp_sum(sum[lane_row], kLanesPerRow);
    inverse[lane_row] = 1 / row_sum;
    const int query = own.first + fragment_row(lane_row);
    if (query < shape.time && first_own_col() == 0) {
      lse[(own.b * shape.heads + own.head) * shape.time + query] = largest[lane_row] / kLog2E + logf(row_sum);
    }
  }
  result.for_each([&](float& x, int lane_row, int) { x *= inverse[lane_row]; });
  result.write(out + shape.outputs(own.b, own.head), shape.out_pitch(), own.first, shape.time);
}

}  // namespace

void flash_forward(const AttentionArgs& args) {
  const AttentionShape shape(args);
  dispatch_head_size(shape.head_dim, [&]<int D>() {
    constexpr int kM = D <= 64 ? 2 : 1;  // as many rows per warp as fit in registers, to read shared memory less
    launch("flash_forward", flash_forward_kernel<D, kM>, OwnRows<kM>::grid(shape, shape.heads), kFlashThreads,
           2 * sizeof(KeyStage<D>), args.out.data<BFloat16>(), args.lse.data<float>(), Qkv<BFloat16>(args), shape);
  });
}

}  // namespace lathe::cuda
