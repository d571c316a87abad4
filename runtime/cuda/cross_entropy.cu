// One thread block handles each token. A first pass finds the row's maximum and its sum of exponentials. A second pass
// reads the logits from the cache and overwrites them with their gradient. Probabilities are never stored.
#include <algorithm>
#include <bit>
#include <cfloat>

#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/vector.cuh"
#include "runtime/cuda/warp.cuh"
#include "runtime/element_math.h"

namespace lathe::cuda {
namespace {

// With large thread blocks few rows are in flight, so they are still in the L2 cache for the second pass.
constexpr int kMaxThreads = 1024;

__device__ float fast_exp(float x) { return fast_exp2(x * kLog2E); }

struct Loss {
  float* losses;
  float* log_sums;  // optional
  const int32_t* targets;
  int vocab;  // token ids are int32, so a position within a row is too
  int padded;
  float grad_scale;
  float z_loss;
  Capped cap;
};

// The capped logits. Padding reads as -infinity, whatever it holds.
template <int N, bool IsCapped, class T>
__device__ Floats<N> load_logits(const T* row, int col, const Loss& loss) {
  Floats<N> logits = load_vector<N>(row + col);
  if constexpr (IsCapped) {
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) logits[i] = loss.cap.value(logits[i]);
  }
  if (col + N > loss.vocab) {
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) logits[i] = col + i < loss.vocab ? logits[i] : -INFINITY;
  }
  return logits;
}

template <class T, int N, bool IsCapped>
__global__ void __launch_bounds__(kMaxThreads) cross_entropy_kernel(T* logits, Loss loss) {
  T* row = logits + int64_t{blockIdx.x} * loss.padded;
  const int target = loss.targets[blockIdx.x];
  const int live = target < 0 ? 0 : loss.vocab;
  // Read before the barriers below, after which it is overwritten.
  const float target_logit = load_logits<1, IsCapped>(row, target < 0 ? 0 : target, loss)[0];
  const int first = block_thread() * N;
  const int step = block_threads() * N;

  // sum adds up exp(logit - largest). fmaxf drops a NaN, but the sum keeps it.
  float largest = -FLT_MAX;
  float sum = 0;
  for (int col = first; col < live; col += step) {
    const Floats<N> values = load_logits<N, IsCapped>(row, col, loss);
    const float previous = largest;
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) largest = fmaxf(largest, values[i]);
    sum *= fast_exp(previous - largest);
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) sum += fast_exp(values[i] - largest);
  }
  const float row_largest = block_max(largest);
  const float row_sum = block_sum(sum * fast_exp(largest - row_largest));
  const float log_sum = target < 0 ? 0 : logf(row_sum) + row_largest;
  if (block_thread() == 0) {
    loss.losses[blockIdx.x] = target < 0 ? 0 : logf(row_sum) + (row_largest - target_logit);
    if (loss.log_sums != nullptr) loss.log_sums[blockIdx.x] = log_sum;
  }
  if (loss.grad_scale == 0) return;

  const float factor = loss.grad_scale * (1 + 2 * loss.z_loss * log_sum) / row_sum;
  for (int col = first; col < loss.padded; col += step) {
    Floats<N> values = load_logits<N, IsCapped>(row, col, loss);
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) {
      float gradient = fmaf(fast_exp(values[i] - row_largest), factor, col + i == target ? -loss.grad_scale : 0.0f);
      if constexpr (IsCapped) gradient *= loss.cap.slope_at(values[i]);
      values[i] = col + i < live ? gradient : 0.0f;
    }
    store_vector(row + col, values);
  }
}

}  // namespace

void CudaDevice::cross_entropy(const CrossEntropy& args) {
  const Tensor& logits = args.logits;
  const int64_t padded = logits.size(-1);
  const Loss loss{args.losses.data<float>(),
                  args.log_sums.data<float>(),
                  args.targets.data<int32_t>(),
                  static_cast<int>(args.vocab),
                  static_cast<int>(padded),
                  args.grad_scale,
                  args.z_loss,
                  {args.cap}};
  dispatch(logits.dtype(), fits_vectors(logits.dtype(), {logits.raw()}, {padded}), [&]<class T, int N>() {
    const int64_t threads = std::min<int64_t>(round_up(ceil_div(padded / N, 4), kWarpSize), kMaxThreads);
    launch("cross_entropy", args.cap.limit > 0 ? &cross_entropy_kernel<T, N, true> : &cross_entropy_kernel<T, N, false>,
           grid_of(args.targets.numel()), static_cast<unsigned>(threads), 0, logits.data<T>(), loss);
  });
}

// A chunk's bf16 logits take up to 1/64 of the card: 8,192 tokens of GPT-2's vocabulary on 80 GB.
int64_t CudaDevice::head_chunk_tokens(int64_t padded_vocab) const {
  const size_t tokens = properties().totalGlobalMem / 128 / padded_vocab;
  return static_cast<int64_t>(std::bit_floor(std::max<size_t>(tokens, 128)));
}

}  // namespace lathe::cuda
