// Turns the groups' offsets into the sizes and addresses that CUTLASS reads, on the device, so the host never waits.
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/matmul/cutlass.h"
#include "runtime/cuda/vector.cuh"
#include "runtime/device.h"

namespace lathe::cuda {
namespace {

// Group e, whose first row is r, begins at data + e group_bytes + r row_bytes.
struct Source {
  char* data;
  int64_t pitch;
  int64_t group_bytes;
  int64_t row_bytes;

  __device__ void describe(const GroupedOperand& operand, int place, int64_t group, int64_t first_row) const {
    operand.addresses[place] = data + group * group_bytes + first_row * row_bytes;
    operand.pitches[place] = pitch;
  }
};

// x is a stack [E, ., .], or rows [R, .] that are sorted into groups.
Source source_of(const Tensor& x) {
  const int64_t pitch = x.stride(x.stride(-1) == 1 ? -2 : -1);
  const int64_t bytes = x.stride(0) * size_of(x.dtype());
  return {x.data<char>(), pitch, x.dims() == 3 ? bytes : 0, x.dims() == 3 ? 0 : bytes};
}

// One thread describes each group. CUTLASS's thread blocks take the tiles in turn, and a tile of a weight's gradient
// takes time in proportion to its group's rows. So we list the groups by falling size, which gives all thread blocks
// about the same work.
__global__ void __launch_bounds__(kBlockThreads) describe_kernel(GroupedProblems problems, const int32_t* offsets,
                                                                 Source a, Source b, Source out, ProblemSize size) {
  const auto group = static_cast<int>(grid_thread());
  if (group >= problems.count) return;
  const int rows = offsets[group + 1] - offsets[group];
  int place = 0;
  for (int other = 0; other < problems.count; ++other) {
    const int others = offsets[other + 1] - offsets[other];
    place += others > rows || (others == rows && other < group) ? 1 : 0;
  }
  if (problems.transposed != Transposed::a) {
    size.m = rows;
  } else if (rows > 0) {
    size.k = rows;
  } else {
    size = {0, size.n, 1};
  }
  problems.sizes[place] = size;
  a.describe(problems.a, place, group, offsets[group]);
  b.describe(problems.b, place, group, offsets[group]);
  out.describe(problems.out, place, group, offsets[group]);
}

// A row of thread blocks for each group.
__global__ void __launch_bounds__(kBlockThreads)
    zero_empty_groups_kernel(Source out, const int32_t* offsets, int64_t rows, int64_t cols) {
  const int64_t group = blockIdx.x;
  if (offsets[group] < offsets[group + 1]) return;
  auto* matrix = reinterpret_cast<float*>(out.data + group * out.group_bytes);
  for (int64_t row = blockIdx.y; row < rows; row += gridDim.y) {
    for (int64_t col = int64_t{4} * block_thread(); col < cols; col += 4 * kBlockThreads) {
      store_vector(matrix + row * out.pitch + col, Floats<4>{});
    }
  }
}

// In `size`, the side that is a group's row count is left 0. describe_kernel fills it in.
void multiply(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& offsets, ProblemSize size,
              Transposed transposed, bool accumulate) {
  const int64_t groups = offsets.numel() - 1;
  // Seven arrays, each aligned to 256 bytes.
  const Tensor arrays =
      Tensor::empty(out.device(), {7, round_up(groups * int64_t{sizeof(ProblemSize)}, 256)}, DType::u8);
  const auto operand = [&](int64_t first) {
    return GroupedOperand{arrays.at(first).data<void*>(), arrays.at(first + 1).data<int64_t>()};
  };
  const GroupedProblems problems{
      static_cast<int>(groups), arrays.data<ProblemSize>(), operand(1), operand(3), operand(5), transposed, accumulate};
  launch("describe_groups", describe_kernel, grid_for(groups), kBlockThreads, 0, problems, offsets.data<int32_t>(),
         source_of(a), source_of(b), source_of(out), size);
  run_cutlass(problems);
}

int32_t side(const Tensor& x, int dim) { return static_cast<int32_t>(x.size(dim)); }

}  // namespace

void cutlass_grouped_matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& offsets,
                            bool accumulate) {
  multiply(out, a, b, offsets, {0, side(b, 2), side(b, 1)}, b.stride(-1) == 1 ? Transposed::neither : Transposed::b,
           accumulate);
}

// CUTLASS leaves an empty group's result as it is.
void cutlass_grouped_outer_product(const GradientTarget& out, const Tensor& a, const Tensor& b, const Tensor& offsets) {
  multiply(out.tensor, a, b, offsets, {side(a, 1), side(b, 1), 0}, Transposed::a, out.accumulate);
  if (out.accumulate) return;
  launch("zero_empty_groups", zero_empty_groups_kernel, grid_of(out.tensor.size(0), 16), kBlockThreads, 0,
         source_of(out.tensor), offsets.data<int32_t>(), a.size(1), b.size(1));
}

}  // namespace lathe::cuda
