// Attention's forward pass on the tensor cores, with an online softmax: each row keeps its largest score so far, and
// scales its sums down whenever that score grows.
#include <cfloat>

#include "runtime/cuda/attention/flash.cuh"

namespace lathe::cuda {
namespace {

template <class F, int M>
__global__ void __launch_bounds__(kFlashThreads)
    flash_forward_kernel(BFloat16* out, float* lse, float* max_logits, Qkv<BFloat16> in, AttentionShape shape) {
  constexpr int kKeys = F::kTileRows;
  const OwnRows<M> own(shape, shape.heads, true);
  const SeenKeys<F, M> seen(shape, own);
  const auto q = own_factor<F, KeyStage<F>>(in.q + shape.queries(own.b, own.head), shape.q_pitch, own, shape.time);
  const float to_log2 = shape.scale * kLog2E;

  Sums<M, F::kDv> result;
  Floats<2 * M> largest;  // of the scores times to_log2
  Floats<2 * M> sum{};    // this lane's part of the sum of 2^(score to_log2 - largest)
  // A row may see nothing of its first tile. Starting from -infinity, it would then subtract that from itself.
  LATHE_UNROLL
  for (int lane_row = 0; lane_row < 2 * M; ++lane_row) largest[lane_row] = -FLT_MAX;

  stream_keys<kKeys>(in, shape, own, seen, [&](const SharedRow<F::kD>* k, const SharedRow<F::kDv>* v, int first_key) {
    Sums<M, kKeys> scores = matmul_transposed<kKeys>(q, k);
    seen.hide_others(scores, first_key);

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
    add_matmul(result, Factor<M, kKeys>(scores), v);
  });

  Floats<2 * M> inverse;
  LATHE_UNROLL
  for (int lane_row = 0; lane_row < 2 * M; ++lane_row) {
    const float row_sum = warp_sum(sum[lane_row], kLanesPerRow);
    inverse[lane_row] = 1 / row_sum;
    const int query = own.first + fragment_row(lane_row);
    if (query < shape.time && first_own_col() == 0) {
      const int64_t at = (own.b * shape.heads + own.head) * shape.time + query;
      const float max_logit = largest[lane_row] / kLog2E;
      lse[at] = max_logit + logf(row_sum);
      if (max_logits != nullptr) max_logits[at] = max_logit;
    }
  }
  result.for_each([&](float& x, int lane_row, int) { x *= inverse[lane_row]; });
  result.write(out + shape.outputs(own.b, own.head), shape.out_pitch(), own.first, shape.time);
}

}  // namespace

void flash_forward(const AttentionArgs& args) {
  const AttentionShape shape(args);
  dispatch_flavor(args, [&]<class F>() {
    constexpr int kM = F::kD <= 64 ? 2 : 1;  // as many rows per warp as fit in registers, to read shared memory less
    launch("flash_forward", flash_forward_kernel<F, kM>, OwnRows<kM>::grid(shape, shape.heads), kFlashThreads,
           shared_bytes<F, KeyStage<F>>(), args.out.data<BFloat16>(), args.lse.data<float>(),
           args.max_logits.data<float>(), Qkv<BFloat16>(args), shape);
  });
}

}  // namespace lathe::cuda
