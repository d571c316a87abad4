#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/for_each.cuh"

namespace lathe::cuda {
namespace {

// Rotates N neighbouring pairs of one head of one token.
template <class T, int N>
struct Rotate {
  T* qkv;
  const float* table;
  int64_t time;
  int64_t width;
  int64_t head_dim;
  int64_t half;
  float direction;

  __device__ void operator()(int64_t token, int64_t vector) const {
    const int64_t head = vector * N / half;
    const int64_t pair = vector * N - head * half;
    const float* angles = table + token % time * 2 * half + pair;
    const Floats<N> cosine = load_vector<N>(angles);
    const Floats<N> sine = load_vector<N>(angles + half);
    T* first = qkv + token * width + head * head_dim + pair;
    Floats<N> x = load_vector<N>(first);
    Floats<N> y = load_vector<N>(first + half);
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) {
      const float rotated_x = x[i] * cosine[i] - y[i] * sine[i] * direction;
      y[i] = y[i] * cosine[i] + x[i] * sine[i] * direction;
      x[i] = rotated_x;
    }
    store_vector(first, x);
    store_vector(first + half, y);
  }
};

}  // namespace

void CudaDevice::rope(const Tensor& qkv, const Tensor& table, const HeadLayout& layout, bool inverse) {
  const int64_t half = table.size(2);
  const int64_t pairs = (layout.heads + layout.kv_heads) * half;
  const bool wide = fits_vectors(qkv.dtype(), {qkv.raw(), table.raw()}, {half, layout.head_dim, layout.width()});
  dispatch(qkv.dtype(), wide, [&]<class T, int N>() {
    const Rotate<T, N> rotate{qkv.data<T>(), table.data<float>(),   qkv.size(1), layout.width(), layout.head_dim,
                              half,          inverse ? -1.0f : 1.0f};
    for_each_index(qkv.size(0) * qkv.size(1), pairs / N, rotate);
  });
}

}  // namespace lathe::cuda
