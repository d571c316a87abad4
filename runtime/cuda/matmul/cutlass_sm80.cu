// CUTLASS's grouped matmul with mma.sync, for all cards but Hopper (see cutlass_sm90.cu).
#include "runtime/cuda/matmul/cutlass_kernels.cuh"

#include <cutlass/gemm/device/gemm_grouped.h>
#include <cutlass/gemm/kernel/default_gemm_grouped.h>
#include <cutlass/version.h>

namespace lathe::cuda {
namespace {

namespace gemm = cutlass::gemm;

static_assert(sizeof(gemm::GemmCoord) == sizeof(ProblemSize));

template <class LayoutA, class LayoutB, class Result>
struct AmpereMatmul {
  using Epilogue = cutlass::epilogue::thread::LinearCombination<Result, kAlignment<Result>, float, float>;
  // Tiles of 128 x 128 in four warps. Four stages take 64 KiB of shared memory, which every card has.
  using Kernel = gemm::kernel::DefaultGemmGrouped<
      Factor, LayoutA, cutlass::ComplexTransform::kNone, kAlignment<Factor>, Factor, LayoutB,
      cutlass::ComplexTransform::kNone, kAlignment<Factor>, Result, cutlass::layout::RowMajor, float,
      cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80, gemm::GemmShape<128, 128, 32>, gemm::GemmShape<64, 64, 32>,
      gemm::GemmShape<16, 8, 16>, Epilogue, gemm::threadblock::GemmBatchedIdentityThreadblockSwizzle, 4,
      gemm::kernel::GroupScheduleMode::kDeviceOnly>::GemmKernel;
  using Gemm = gemm::device::GemmGrouped<Kernel>;

  static void run(const GroupedProblems& problems) {
    static const int blocks = Gemm::sufficient();  // as many as run at once; they share out the tiles
    if (blocks == 0) check(cutlass::Status::kErrorArchMismatch, "sizing the grid");
    const auto out = reinterpret_cast<Result**>(problems.out.addresses);
    const typename Gemm::Arguments arguments(
        reinterpret_cast<gemm::GemmCoord*>(problems.sizes), problems.count, blocks,
        typename Epilogue::Params(1.0f, problems.accumulate ? 1.0f : 0.0f),
        reinterpret_cast<Factor**>(problems.a.addresses), reinterpret_cast<Factor**>(problems.b.addresses), out, out,
        problems.a.pitches, problems.b.pitches, problems.out.pitches, problems.out.pitches);
    check(Gemm()(arguments, nullptr, stream()), "the experts' matmuls");
  }
};

#ifdef LATHE_WITH_CUTLASS_SM90
constexpr bool kHasHopperKernel = true;
#else
constexpr bool kHasHopperKernel = false;
#endif

}  // namespace

std::string cutlass_version() {
  return std::to_string(CUTLASS_MAJOR) + "." + std::to_string(CUTLASS_MINOR) + "." + std::to_string(CUTLASS_PATCH) +
         (kHasHopperKernel ? ", for sm_80 and sm_90a" : ", for sm_80");
}

void run_cutlass(const GroupedProblems& problems) {
  cudaGetLastError();  // or CUTLASS would report an earlier, handled error as its own
  if constexpr (kHasHopperKernel) {
    if (properties().major == 9) return run_cutlass_sm90(problems);
  }
  run_for_layout<AmpereMatmul>(problems);
}

}  // namespace lathe::cuda
