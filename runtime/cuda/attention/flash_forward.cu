// Attention's forward pass on the tensor cores. The softmax is taken on the fly: each row keeps its largest score so
// far, and what it has summed is scaled down whenever that grows.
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
  for (int slot = 0; slot < 2 * M; ++slot) largest[slot] = -INFINITY;

  stream_keys<D, kTileRows>(in, shape, own, [&](const SharedRow<D>* k, const SharedRow<D>* v, int first_key) {
    Sums<M, kTileRows> scores = product_with_transposed<kTileRows>(q, k);
    hide_future_keys(scores, own.first, first_key);

    // A NaN slips past fmaxf, but reaches the sums.
    Floats<2 * M> tile_largest;
    LATHE_UNROLL
    for (int slot = 0; slot < 2 * M; ++slot) tile_largest[slot] = -INFINITY;
    scores.for_each([&](float score, int slot, int) { tile_largest[slot] = fmaxf(tile_largest[slot], score); });
    Floats<2 * M> keep;
    LATHE_UNROLL
    for (int slot = 0; slot < 2 * M; ++slot) {
      const float previous = largest[slot];
      largest[slot] = fmaxf(previous, warp_max(tile_largest[slot], kLanesPerRow) * to_log2);
      keep[slot] = fast_exp2(previous - largest[slot]);
      sum[slot] *= keep[slot];
    }
    result.for_each([&](float& x, int slot, int) { x *= keep[slot]; });
    scores.for_each([&](float& score, int slot, int) {
      score = fast_exp2(fmaf(score, to_log2, -largest[slot]));
      sum[slot] += score;
    });
    add_product(result, Factor<M, kTileRows>(scores), v);
  });

  Floats<2 * M> inverse;
  LATHE_UNROLL
  for (int slot = 0; slot < 2 * M; ++slot) {
    const float row_sum = warp_sum(sum[slot], kLanesPerRow);
    inverse[slot] = 1 / row_sum;
    const int query = own.first + row_of_slot(slot);
    if (query < shape.time && first_own_col() == 0) {
      lse[(own.b * shape.heads + own.head) * shape.time + query] = largest[slot] / kLog2E + logf(row_sum);
    }
  }
  result.for_each([&](float& x, int slot, int) { x *= inverse[slot]; });
  result.write(out + shape.outputs(own.b, own.head), shape.out_pitch(), own.first, shape.time);
}

}  // namespace

void flash_forward(const AttentionArgs& args) {
  const AttentionShape shape(args);
  dispatch_head_size(shape.head_dim, [&]<int D>() {
    constexpr int kM = D <= 64 ? 2 : 1;  // more rows per warp mean fewer reads of shared memory, while registers last
    launch("flash_forward", flash_forward_kernel<D, kM>, OwnRows<kM>::grid(shape, shape.heads), kFlashThreads,
           2 * sizeof(KeyStage<D>), args.out.data<BFloat16>(), args.lse.data<float>(), Qkv<BFloat16>(args), shape);
  });
}

}  // namespace lathe::cuda
