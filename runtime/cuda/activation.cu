#include "runtime/cuda/activation.h"

#include "runtime/cuda/columns.cuh"
#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/for_each.cuh"
#include "runtime/element_math.h"

namespace lathe::cuda {
namespace {

// Each functor takes N neighbouring outputs of one row. F is the width of y.
template <class Function, class T, int N>
struct Forward {
  T* y;
  const T* x;
  int64_t width;  // F
  bool gated;

  __device__ void operator()(int64_t row, int64_t vector) const {
    const T* input = x + row * (gated ? 2 * width : width) + vector * N;
    Floats<N> values = load_vector<N>(input);
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) values[i] = Function::value(values[i]);
    if (gated) {
      const Floats<N> up = load_vector<N>(input + width);
      LATHE_UNROLL
      for (int i = 0; i < N; ++i) values[i] *= up[i];
    }
    store_vector(y + row * width + vector * N, values);
  }
};

template <class Function, class T, int N>
struct Backward {
  T* dx;
  const T* dy;
  const T* x;
  int64_t width;  // F
  bool gated;

  __device__ void operator()(int64_t row, int64_t vector) const {
    const int64_t at = row * (gated ? 2 * width : width) + vector * N;
    const Floats<N> input = load_vector<N>(x + at);
    Floats<N> gradient = load_vector<N>(dy + row * width + vector * N);
    if (gated) {
      const Floats<N> up = load_vector<N>(x + at + width);
      Floats<N> dup;
      LATHE_UNROLL
      for (int i = 0; i < N; ++i) {
        dup[i] = gradient[i] * Function::value(input[i]);
        gradient[i] *= up[i] * Function::derivative(input[i]);
      }
      store_vector(dx + at + width, dup);
    } else {
      LATHE_UNROLL
      for (int i = 0; i < N; ++i) gradient[i] *= Function::derivative(input[i]);
    }
    store_vector(dx + at, gradient);
  }
};

template <class Function>
void run_forward(const Tensor& y, const Tensor& x, bool gated) {
  const int64_t width = y.size(-1);
  dispatch(x.dtype(), fits_vectors(x.dtype(), {y.raw(), x.raw()}, {width}), [&]<class T, int N>() {
    for_each_index(y.numel() / width, width / N, Forward<Function, T, N>{y.data<T>(), x.data<T>(), width, gated});
  });
}

template <class Function>
void run_backward(const Tensor& dx, const Tensor& dy, const Tensor& x, bool gated) {
  const int64_t width = dy.size(-1);
  dispatch(x.dtype(), fits_vectors(x.dtype(), {dx.raw(), dy.raw(), x.raw()}, {width}), [&]<class T, int N>() {
    for_each_index(dy.numel() / width, width / N,
                   Backward<Function, T, N>{dx.data<T>(), dy.data<T>(), x.data<T>(), width, gated});
  });
}

// dy *= gelu'(x). sums [chunks, F] gets the result's column sums for each chunk of rows.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads)
    gelu_gradient_kernel(float* sums, T* dy, const T* x, int64_t rows, int64_t width) {
  const ColumnShare<N> share(rows, width);
  Floats<N> sum{};
  for (int64_t row = share.first_row; row < share.end_row; row += kBlockWarps) {
    const int64_t at = row * width + share.col;
    const Floats<N> input = load_vector<N>(x + at);
    Floats<N> gradient = load_vector<N>(dy + at);
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) gradient[i] *= Gelu::derivative(input[i]);
    store_vector(dy + at, gradient);
    add_to(sum, gradient);
  }
  sum = combine_down(sum, Add{});
  if (share.has_result) store_vector(sums + share.chunk * width + share.col, sum);
}

}  // namespace

Tensor gelu_gradient_and_sums(const Tensor& dy, const Tensor& x) {
  const int64_t rows = x.size(0);
  const int64_t width = x.size(1);
  Tensor sums = Tensor::empty(x.device(), {ceil_div(rows, kChunkRows), width});
  dispatch(x.dtype(), fits_vectors(x.dtype(), {dy.raw(), x.raw()}, {width}), [&]<class T, int N>() {
    launch("gelu_gradient", gelu_gradient_kernel<T, N>, column_grid<N>(1, rows, width), column_block(), 0,
           sums.data<float>(), dy.data<T>(), x.data<T>(), rows, width);
  });
  return sums;
}

void CudaDevice::activation_forward(const Tensor& y, const Tensor& x, Activation activation) {
  with_function_of(activation, [&](auto f) { run_forward<decltype(f)>(y, x, is_gated(activation)); });
}

void CudaDevice::activation_backward(const Tensor& dx, const Tensor& dy, const Tensor& x, Activation activation) {
  with_function_of(activation, [&](auto f) { run_backward<decltype(f)>(dx, dy, x, is_gated(activation)); });
}

}  // namespace lathe::cuda
