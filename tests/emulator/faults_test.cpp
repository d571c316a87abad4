// Each test plants a bug that would break on a GPU, and expects the emulator to catch it.
#include <cublasLt.h>

#include <cmath>
#include <stdexcept>

#include "runtime/cuda/for_each.cuh"
#include "runtime/cuda/warp.cuh"
#include "tests/emulator/emulator_test.h"

namespace lathe::cuda {
namespace {

using emulator::Order;

class PlantedFault : public emulator::EmulatorTest {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  void run(void (*kernel)(float*), dim3 block = 64, size_t shared_bytes = 0, dim3 grid = 1) const {
    launch("planted", kernel, grid, block, shared_bytes, memory.data<float>());
  }

  const Tensor memory = Tensor::zeros(gpu, {64});
};

__global__ void write_own(float* x) { x[threadIdx.x] = 1; }

TEST_F(PlantedFault, GlobalOverrun) {
  run(write_own, 64);
  EXPECT_DEATH(run(write_own, 65), "heap-buffer-overflow");
}

TEST_F(PlantedFault, SharedOverrun) {
  const auto in_static = [](float* x) {
    __shared__ float shared[63];
    x[0] = shared[threadIdx.x]++;
  };
  EXPECT_DEATH(run(in_static), "out of bounds");
  EXPECT_DEATH(run([](float*) { dynamic_shared<float>()[threadIdx.x] = 1; }, 64, 252), "heap-buffer-overflow");
}

TEST_F(PlantedFault, MisalignedVector) {
  EXPECT_DEATH(run([](float* x) { x[0] = load_vector<4>(x + 2)[0]; }), "misaligned address");
  EXPECT_DEATH(run([](float* x) { store_vector(x + 2, Floats<4>{}); }), "misaligned address");
}

TEST_F(PlantedFault, PointerOfTheWrongKind) {
  EXPECT_DEATH(std::exit(*memory.data<int>()), "use-after-poison");
  float on_host[64];
  EXPECT_DEATH(launch("planted", write_own, 1, 64, 0, on_host), "not to device memory");
}

TEST_F(PlantedFault, DivergentBarrierOrShuffle) {
  const auto barrier = [](float*) {
    if (threadIdx.x < 32) __syncthreads();
  };
  const auto shuffle = [](float* x) {
    if (threadIdx.x < 16) x[0] = warp_sum(1.0f);
  };
  EXPECT_DEATH(run(barrier), "part of a thread block");
  EXPECT_DEATH(run(shuffle), "part of a warp");
}

template <bool Barrier, int Writer>
__global__ void broadcast(float* x) {
  float* shared = dynamic_shared<float>();
  if (threadIdx.x == Writer) *shared = 5;
  if (Barrier) __syncthreads();
  x[threadIdx.x] = *shared;
}

TEST_F(PlantedFault, MissingBarrierShowsInOneOrderOrTheOther) {
  const auto is_right = [&](void (*kernel)(float*), Order order) {
    emulator::settings().order = order;
    run(kernel, 64, sizeof(float));
    return memory.to_floats() == std::vector<float>(64, 5);
  };
  EXPECT_TRUE(is_right(broadcast<true, 0>, Order::reversed));
  EXPECT_TRUE(is_right(broadcast<true, 63>, Order::forward));
  EXPECT_FALSE(is_right(broadcast<false, 0>, Order::reversed));
  EXPECT_FALSE(is_right(broadcast<false, 63>, Order::forward));
}

TEST_F(PlantedFault, ReadingTooEarlyGivesNan) {
  EXPECT_TRUE(std::isnan(Tensor::empty(gpu, {1}).item()));
  const auto around_the_wait = [](float* x) {
    float* shared = dynamic_shared<float>();
    shared[0] = 3;
    copy_async(shared, x + 4, true);
    x[0] = shared[0];
    wait_for_copies();
    x[1] = shared[0];
  };
  run(around_the_wait, 1, 16);
  EXPECT_TRUE(std::isnan(memory.at(0).item()));
  EXPECT_EQ(memory.at(1).item(), 0);
}

TEST_F(PlantedFault, LaunchBeyondTheLimits) {
  EXPECT_THROW(run(write_own, 1025), std::runtime_error);
  EXPECT_THROW(run(write_own, 0), std::runtime_error);
  EXPECT_THROW(run(write_own, 1, 0, dim3(1, 65536)), std::runtime_error);
  EXPECT_THROW(run(write_own, 1, emulator::kMaxSharedBytes + 1), std::runtime_error);
}

TEST_F(PlantedFault, BadLibraryArguments) {
  const Tensor x = memory.reshaped({8, 8});
  const Tensor out = empty_like(x);
  gpu.matmul(out, x, x, {});
  EXPECT_THROW(gpu.matmul(out, x.strided({8, 8}, {4, 2}), x, {}), std::runtime_error) << "pitch";
  EXPECT_THROW(gpu.matmul(out, x.sliced(1, 0, 4), x, {}), std::runtime_error) << "shapes";
  EXPECT_THROW(gpu.matmul(out, Tensor::empty(gpu, {8, 8}, DType::bf16), x, {}), std::runtime_error) << "types";
  EXPECT_THROW(gpu.matmul(x, x, out, {}), std::runtime_error) << "overlap";
  const Tensor on_host = Tensor::zeros(open_device(DeviceKind::reference), {1, 8, 8});
  EXPECT_THROW(gpu.matmul(out, on_host.at(0), x, {}), std::runtime_error) << "host memory";
  EXPECT_THROW(gpu.solve_triangular(out.reshaped({1, 8, 8}), on_host, Side::left), std::runtime_error);

  cublasLtMatrixLayout_t layout = nullptr;
  ASSERT_EQ(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 8, 8, 8), CUBLAS_STATUS_SUCCESS);
  const int64_t too_wide = 2;
  EXPECT_EQ(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &too_wide, sizeof too_wide),
            CUBLAS_STATUS_INVALID_VALUE);
  cublasLtMatrixLayoutDestroy(layout);
}

}  // namespace
}  // namespace lathe::cuda
