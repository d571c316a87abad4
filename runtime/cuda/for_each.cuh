// The GPU side of runtime/for_each.h.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/vector.cuh"
#include "runtime/loop_plan.h"

namespace lathe::cuda {

inline constexpr int kLoopWidth = 4;

// Whether the last dimension falls into groups of kLoopWidth that every operand holds side by side and aligned,
// or as one broadcast value.
bool has_vector_rows(const LoopPlan& plan);

template <int N>
__device__ Floats<N> load_operand(const LoopOperand& operand, int last_dim, int64_t offset) {
  if (N == 1 || operand.strides[last_dim] != 0) return load_vector<N>(operand.data, operand.dtype, offset);
  const float value = load_as_float(operand.data, operand.dtype, offset);
  Floats<N> repeated;
  LATHE_UNROLL
  for (int i = 0; i < N; ++i) repeated[i] = value;
  return repeated;
}

// A thread takes N neighbouring elements. The compiler drops the load of an operand that the functor only writes.
template <int N, class Functor, size_t... I>
__global__ void __launch_bounds__(kBlockThreads) for_each_kernel(Functor functor, LoopPlan plan) {
  int64_t index = grid_thread() * N;
  if (index >= plan.numel) return;
  int64_t offsets[sizeof...(I)] = {};
  for (int dim = plan.dims - 1; dim > 0; --dim) {
    const int64_t outer = index / plan.sizes[dim];
    const int64_t position = index - outer * plan.sizes[dim];
    ((offsets[I] += position * plan.operands[I].strides[dim]), ...);
    index = outer;
  }
  ((offsets[I] += index * plan.operands[I].strides[0]), ...);

  Floats<N> values[] = {load_operand<N>(plan.operands[I], plan.dims - 1, offsets[I])...};
  LATHE_UNROLL
  for (int i = 0; i < N; ++i) functor(values[I][i]...);
  LATHE_UNROLL
  for (size_t i = 0; i < sizeof...(I); ++i) {
    const bool written = (kWrittenArguments<Functor> >> i & 1U) != 0;
    if (written) store_vector(plan.operands[i].data, plan.operands[i].dtype, offsets[i], values[i]);
  }
}

template <class Functor, size_t... I>
void launch_for_each(const Functor& functor, const LoopPlan& plan, std::index_sequence<I...> /*operands*/) {
  const bool wide = has_vector_rows(plan);
  launch("for_each", wide ? &for_each_kernel<kLoopWidth, Functor, I...> : &for_each_kernel<1, Functor, I...>,
         grid_for(plan.numel / (wide ? kLoopWidth : 1)), kBlockThreads, 0, functor, plan);
}

template <size_t Operands, class Functor>
void for_each(const Functor& functor, const LoopPlan& plan) {
  launch_for_each(functor, plan, std::make_index_sequence<Operands>{});
}

// Without the launch bound of 1, ptxas spills a few registers to fit more thread blocks on a multiprocessor.
template <class Functor>
__global__ void __launch_bounds__(kBlockThreads, 1) for_each_index_kernel(int64_t rows, int64_t cols, Functor functor) {
  const int64_t col = grid_thread();
  if (col >= cols) return;
  const int64_t rows_per_pass = int64_t{gridDim.y} * blockDim.y;
  for (int64_t row = int64_t{blockIdx.y} * blockDim.y + threadIdx.y; row < rows; row += rows_per_pass) {
    functor(row, col);
  }
}

// A thread block is as wide as a row needs, and spans several rows if it can. So no thread has to divide an index.
template <class Functor>
void for_each_index(int64_t rows, int64_t cols, const Functor& functor) {
  unsigned width = 1;
  while (width < cols && width < kBlockThreads) width *= 2;
  const dim3 block(width, kBlockThreads / width);
  const dim3 grid = grid_of(ceil_div(cols, block.x), std::min(ceil_div(rows, block.y), kMaxGridYZ));
  launch("for_each_index", for_each_index_kernel<Functor>, grid, block, 0, rows, cols, functor);
}

}  // namespace lathe::cuda
