// CUTLASS's grouped matmul for Hopper: TMA fetches the tiles, and two warp groups multiply them by wgmma.
#include "runtime/cuda/matmul/cutlass_kernels.cuh"

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <bit>

#include "runtime/cuda/open.h"

namespace lathe::cuda {
namespace {

namespace gemm = cutlass::gemm;
namespace epilogue = cutlass::epilogue;

using Size = cute::Shape<int, int, int>;
using Tile = cute::Shape<cute::_128, cute::_256, cute::_64>;
using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;  // two thread blocks share each tile of b

// The kernel reads our arrays as its own types.
constexpr Size kSample = std::bit_cast<Size>(ProblemSize{1, 2, 3});
static_assert(cute::get<0>(kSample) == 1 && cute::get<1>(kSample) == 2 && cute::get<2>(kSample) == 3);

// Of a stride's three parts only the pitch is stored, since the others are constants.
template <class StridePointer>
StridePointer strides_of(const GroupedOperand& operand) {
  static_assert(sizeof(std::remove_pointer_t<StridePointer>) == sizeof(int64_t));
  return reinterpret_cast<StridePointer>(operand.pitches);
}

template <class T>
T** addresses_of(const GroupedOperand& operand) {
  return reinterpret_cast<T**>(reinterpret_cast<uintptr_t>(operand.addresses));
}

// A pointer type as the layout tells CUTLASS that each matmul has its own strides.
template <class LayoutA, class LayoutB, class Result>
struct HopperMatmul {
  using Rows = cutlass::layout::RowMajor;
  using Epilogue =
      epilogue::collective::CollectiveBuilder<cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
                                              epilogue::collective::EpilogueTileAuto, float, float, Result, Rows*,
                                              kAlignment<Result>, Result, Rows*, kAlignment<Result>,
                                              epilogue::PtrArrayTmaWarpSpecializedCooperative,
                                              epilogue::fusion::LinearCombination<Result, float>>::CollectiveOp;
  using Stages = gemm::collective::StageCountAutoCarveout<static_cast<int>(sizeof(typename Epilogue::SharedStorage))>;
  using MainLoop = gemm::collective::CollectiveBuilder<cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Factor,
                                                       LayoutA*, kAlignment<Factor>, Factor, LayoutB*,
                                                       kAlignment<Factor>, float, Tile, Cluster, Stages,
                                                       gemm::KernelPtrArrayTmaWarpSpecializedCooperative>::CollectiveOp;
  using Kernel = gemm::kernel::GemmUniversal<gemm::GroupProblemShape<Size>, MainLoop, Epilogue>;
  using Gemm = gemm::device::GemmUniversalAdapter<Kernel>;
  static_assert(Kernel::SharedStorageSize <= 227 << 10, "more shared memory than a thread block can have");

  static void run(const GroupedProblems& problems) {
    typename Gemm::Arguments arguments{};
    arguments.mode = gemm::GemmUniversalMode::kGrouped;
    arguments.problem_shape = {problems.count, reinterpret_cast<Size*>(problems.sizes), nullptr};
    arguments.mainloop = {addresses_of<const Factor>(problems.a), strides_of<typename Kernel::StrideA>(problems.a),
                          addresses_of<const Factor>(problems.b), strides_of<typename Kernel::StrideB>(problems.b)};
    arguments.epilogue.thread.alpha = 1;
    arguments.epilogue.thread.beta = problems.accumulate ? 1 : 0;  // at 0 the addend is not read
    arguments.epilogue.ptr_C = addresses_of<const Result>(problems.out);
    arguments.epilogue.ptr_D = addresses_of<Result>(problems.out);
    arguments.epilogue.dC = strides_of<typename Kernel::StrideC>(problems.out);
    arguments.epilogue.dD = strides_of<typename Kernel::StrideD>(problems.out);
    arguments.hw_info.device_id = gpu_index();
    arguments.hw_info.sm_count = properties().multiProcessorCount;

    check(Gemm::can_implement(arguments), "describing the experts' matmuls");
    const auto bytes = static_cast<int64_t>(Gemm::get_workspace_size(arguments));
    const Tensor tensor_maps = Tensor::empty(open_gpu(), {bytes}, DType::u8);
    check(Gemm().run(arguments, tensor_maps.raw(), stream()), "the experts' matmuls");
  }
};

}  // namespace

void run_cutlass_sm90(const GroupedProblems& problems) { run_for_layout<HopperMatmul>(problems); }

}  // namespace lathe::cuda
