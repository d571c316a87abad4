// Sums each token's expert outputs by the router's weights, and the gradient. Each output has one writer: no atomics.
#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/for_each.cuh"
#include "runtime/cuda/warp.cuh"

namespace lathe::cuda {
namespace {

template <class T>
struct Mix {
  const T* rows;
  const int32_t* places;
  const float* weights;
  int64_t top_k;
  int64_t width;

  explicit Mix(const RowMix& mix)
      : rows(mix.rows.data<T>()),
        places(mix.places.data<int32_t>()),
        weights(mix.weights.data<float>()),
        top_k(mix.places.size(1)),
        width(mix.rows.size(1)) {}
};

template <class T, int N>
struct MixToken {
  T* y;
  Mix<T> mix;

  __device__ void operator()(int64_t token, int64_t vector) const {
    Floats<N> sum{};
    for (int64_t choice = token * mix.top_k; choice < (token + 1) * mix.top_k; ++choice) {
      const float weight = mix.weights != nullptr ? mix.weights[choice] : 1;
      const Floats<N> row = load_vector<N>(mix.rows + mix.places[choice] * mix.width + vector * N);
      LATHE_UNROLL
      for (int i = 0; i < N; ++i) sum[i] += weight * row[i];
    }
    store_vector(y + token * mix.width + vector * N, sum);
  }
};

// A warp takes one of the R pairs of a token and an expert.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads, 4)  // more thread blocks than this would spill registers
    unmix_kernel(T* drows, float* dweights, const T* dy, Mix<T> mix, int64_t choices) {
  const int64_t choice = grid_warp();
  if (choice >= choices) return;
  const float weight = mix.weights[choice];
  const int64_t row = mix.places[choice] * mix.width;
  const T* token = dy + choice / mix.top_k * mix.width;
  float dot = 0;
  for (int64_t col = lane_index() * N; col < mix.width; col += kWarpSize * N) {
    Floats<N> gradient = load_vector<N>(token + col);
    const Floats<N> value = load_vector<N>(mix.rows + row + col);
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) {
      dot += gradient[i] * value[i];
      gradient[i] *= weight;
    }
    store_vector(drows + row + col, gradient);
  }
  dot = warp_sum(dot);
  if (lane_index() == 0) dweights[choice] = dot;
}

}  // namespace

void CudaDevice::mix_forward(const Tensor& y, const RowMix& mix) {
  const int64_t width = y.size(1);
  dispatch(y.dtype(), fits_vectors(y.dtype(), {y.raw(), mix.rows.raw()}, {width}),
           [&]<class T, int N>() { for_each_index(y.size(0), width / N, MixToken<T, N>{y.data<T>(), Mix<T>(mix)}); });
}

void CudaDevice::mix_backward(const Tensor& drows, const Tensor& dweights, const Tensor& dy, const RowMix& mix) {
  const int64_t choices = mix.places.numel();
  const bool wide = fits_vectors(dy.dtype(), {drows.raw(), dy.raw(), mix.rows.raw()}, {dy.size(1)});
  dispatch(dy.dtype(), wide, [&]<class T, int N>() {
    launch("unmix", unmix_kernel<T, N>, grid_for(choices, kBlockWarps), kBlockThreads, 0, drows.data<T>(),
           dweights.data<float>(), dy.data<T>(), Mix<T>(mix), choices);
  });
}

}  // namespace lathe::cuda
