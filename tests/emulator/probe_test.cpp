// A GPU that is there but cannot be used must never look like no GPU.
#include "runtime/cuda/driver/machine.h"
#include "tests/emulator/emulator_test.h"
#include "tests/support/compare.h"

namespace lathe::emulator {
namespace {

using cuda::GpuSign;
using cuda::GpuState;

class Probe : public EmulatorTest {
 protected:
  static void expect_unusable(std::initializer_list<std::string_view> words) {
    const cuda::GpuStatus status = cuda::probe_gpu(GpuSign::device_node);
    EXPECT_EQ(status.state, GpuState::unusable);
    EXPECT_TRUE(mentions(status.detail, words));
  }
};

TEST_F(Probe, TrustsCudaOverTheDeviceNodes) { EXPECT_EQ(cuda::probe_gpu(GpuSign::none).state, GpuState::ready); }

TEST_F(Probe, WithoutADriverOnlyTheMachineCanTell) {
  settings().driver_version = 0;
  EXPECT_EQ(cuda::probe_gpu(GpuSign::none).state, GpuState::absent);
  EXPECT_EQ(cuda::probe_gpu(GpuSign::hidden).state, GpuState::absent);
  EXPECT_EQ(cuda::probe_gpu(GpuSign::without_driver).state, GpuState::unusable);
  expect_unusable({"libcuda.so.1"});
}

TEST_F(Probe, ADriverWithoutACardIsNoGpu) {
  settings().device_count_status = cudaErrorNoDevice;
  EXPECT_EQ(cuda::probe_gpu(GpuSign::none).state, GpuState::absent);
}

TEST_F(Probe, NamesADriverThatIsTooOld) {
  settings().driver_version = 11040;
  expect_unusable({"supports CUDA 11.4", "update the driver"});
}

TEST_F(Probe, ReportsABrokenDriver) {
  settings().device_count_status = cudaErrorSystemDriverMismatch;
  expect_unusable({"CUDA does not start"});
}

TEST_F(Probe, NamesACardThatIsTooOld) {
  settings().architecture = 75;
  expect_unusable({"sm_75", "sm_80"});
}

TEST_F(Probe, SaysWhichArchitectureToBuildFor) {
  settings().architecture = 120;
  settings().kernel_image_status = cudaErrorNoKernelImageForDevice;
  expect_unusable({"-DCMAKE_CUDA_ARCHITECTURES=120"});
}

TEST_F(Probe, ReportsABusyCard) {
  settings().kernel_image_status = cudaErrorDevicesUnavailable;
  expect_unusable({"cannot be opened"});
}

TEST_F(Probe, AMissingLibraryIsAnErrorAndNotACpuRun) {
  settings().missing_library = "libcublasLt";
  expect_unusable({"libcublasLt.so", "LD_LIBRARY_PATH"});
  EXPECT_TRUE(mentions(input_error_of([] { open_best_device(); }), {"libcublasLt.so", "device: cpu"}));
}

}  // namespace
}  // namespace lathe::emulator
