#include "runtime/cuda/driver/libraries.h"

#include <gtest/gtest.h>

#include "runtime/cuda/driver/peak_flops.h"

namespace lathe::cuda {
namespace {

// Needs the libraries, but no GPU.
TEST(CudaLibraries, LoadAndHaveEveryFunctionThatWeCall) {
  for (const auto& [name, version] : library_versions()) {
    if (name == "CUDA driver" || version.starts_with("not found: this build lacks")) continue;
    EXPECT_FALSE(version.starts_with("not found")) << name << " " << version;
  }
}

TEST(PeakFlops, AreKnownOnlyForAWholeListedCard) {
  // 132 multiprocessors at 1.83 GHz, each with 4,096 bf16 FLOPs a cycle.
  EXPECT_NEAR(published_peak_flops("NVIDIA H100 80GB HBM3", DType::bf16).value_or(0), 132 * 1.83e9 * 4096, 1e12);
  EXPECT_FALSE(published_peak_flops("NVIDIA H100 80GB HBM3 MIG 1g.10gb", DType::bf16));
  EXPECT_FALSE(published_peak_flops("NVIDIA GeForce RTX 4090 Laptop GPU", DType::f32));
}

}  // namespace
}  // namespace lathe::cuda
