// One thread block handles each token. A first pass finds the row's maximum and its sum of exponentials. A second pass
// reads the logits from the cache and overwrites them with their gradient. Probabilities are never stored.
#include <algorithm>
#include <bit>
#include <cfloat>

#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/vector.cuh"
#include "runtime/cuda/warp.cuh"

namespace lathe::cuda {
namespace {

// With large thread blocks few rows are in flight, so they are still in the L2 cache for the second pass.
constexpr int kMaxThreads = 1024;

__device__ float fast_exp(float x) { return fast_exp2(x * kLog2E); }

// Padding reads as -infinity, whatever it holds.
template <int N, class T>
__device__ Floats<N> load_logits(const T* row, int col, int vocab) {
  Floats<N> logits = load_vector<N>(row + col);
  if (col + N > vocab) {
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) logits[i] = col + i < vocab ? logits[i] : -INFINITY;
  }
  return logits;
}

template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads)
    cross_entropy_kernel(float* losses, T* logits, const int32_t* targets, int vocab, int padded, float grad_scale) {
  T* row = logits + int64_t{blockIdx.x} * padded;
  const int target = targets[blockIdx.x];
  const float target_logit = to_float(row[target]);  // before the barriers below, after which it is overwritten
  const int first = block_thread() * N;
  const int step = block_threads() * N;

  // sum adds up exp(logit - largest). fmaxf drops a NaN, but the sum keeps it.
  float largest = -FLT_MAX;
  float sum = 0;
  for (int col = first; col < vocab; col += step) {
    const Floats<N> values = load_logits<N>(row, col, vocab);
    const float previous = largest;
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) largest = fmaxf(largest, values[i]);
    sum *= fast_exp(previous - largest);
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) sum += fast_exp(values[i] - largest);
  }
  const float row_largest = block_max(largest);
  const float row_sum = block_sum(sum * fast_exp(largest - row_largest));
  if (block_thread() == 0) losses[blockIdx.x] = logf(row_sum) + (row_largest - target_logit);
  if (grad_scale == 0) return;

  const float factor = grad_scale / row_sum;
  for (int col = first; col < padded; col += step) {
    Floats<N> values = load_vector<N>(row + col);
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) {
      const float gradient = fmaf(fast_exp(values[i] - row_largest), factor, col + i == target ? -grad_scale : 0.0f);
      values[i] = col + i < vocab ? gradient : 0.0f;
    }
    store_vector(row + col, values);
  }
}

}  // namespace

void CudaDevice::cross_entropy(const Tensor& losses, const Tensor& logits, const Tensor& targets, int64_t vocab,
                               float grad_scale) {
  const int64_t padded = logits.size(-1);
  dispatch(logits.dtype(), fits_vectors(logits.dtype(), {logits.raw()}, {padded}), [&]<class T, int N>() {
    const int64_t threads = std::min<int64_t>(round_up(ceil_div(padded / N, 4), kWarpSize), kMaxThreads);
    // Token ids are int32, so a position within a row is too.
    launch("cross_entropy", cross_entropy_kernel<T, N>, grid_of(targets.numel()), static_cast<unsigned>(threads), 0,
           losses.data<float>(), logits.data<T>(), targets.data<int32_t>(), static_cast<int>(vocab),
           static_cast<int>(padded), grad_scale);
  });
}

// A chunk's bf16 logits take up to 1/64 of the card: 8,192 tokens of GPT-2's vocabulary on 80 GB.
int64_t CudaDevice::head_chunk_tokens(int64_t padded_vocab) const {
  const size_t tokens = properties().totalGlobalMem / 128 / padded_vocab;
  return static_cast<int64_t>(std::bit_floor(std::max<size_t>(tokens, 128)));
}

}  // namespace lathe::cuda
