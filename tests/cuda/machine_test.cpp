// Telling a machine without a GPU from one whose GPU we cannot reach.
#include "runtime/cuda/driver/machine.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>

#include "tests/support/temp_dir.h"

namespace lathe::cuda {
namespace {

constexpr const char* kVisible = "CUDA_VISIBLE_DEVICES";

class Machine : public testing::Test {
 protected:
  void SetUp() override {
    if (const char* setting = std::getenv(kVisible)) visible_before_ = setting;
    unsetenv(kVisible);
  }

  void TearDown() override { visible_before_ ? setenv(kVisible, visible_before_->c_str(), 1) : unsetenv(kVisible); }

  void add_pci_device(const std::string& address, const char* vendor, const char* type,
                      const std::string& driver) const {
    root.write("sys/bus/pci/devices/" + address + "/vendor", vendor);
    const auto folder = root.write("sys/bus/pci/devices/" + address + "/class", type).parent_path();
    if (!driver.empty()) std::filesystem::create_symlink("../../drivers/" + driver, folder / "driver");
  }

  GpuSign sign() const { return look_for_gpu(root.path()); }

  TempDir root;

 private:
  std::optional<std::string> visible_before_;
};

TEST_F(Machine, OnlyANumberedNodeIsAGpu) {
  EXPECT_EQ(sign(), GpuSign::none);
  for (const char* node : {"dev/nvidia", "dev/nvidiactl", "dev/nvidia-uvm"}) root.write(node, "");
  EXPECT_EQ(sign(), GpuSign::none);
  root.write("dev/nvidia3", "");
  EXPECT_EQ(sign(), GpuSign::device_node);
}

TEST_F(Machine, ACardCountsUnlessItIsSomeoneElses) {
  add_pci_device("other maker", "0x1002\n", "0x030000\n", "");
  add_pci_device("audio", "0x10de\n", "0x040300\n", "");
  add_pci_device("another container's", "0x10de\n", "0x030200\n", "nvidia");
  add_pci_device("a virtual machine's", "0x10de\n", "0x030200\n", "vfio-pci");
  EXPECT_EQ(sign(), GpuSign::none);
  add_pci_device("ours", "0x10de\n", "0x030000\n", "nouveau");
  EXPECT_EQ(sign(), GpuSign::without_driver);
}

TEST_F(Machine, HiddenGpusAreAbsent) {
  root.write("dev/nvidia0", "");
  for (const char* setting : {"", "-1", "none", "0", "1,0", "GPU-8f6d"}) {
    setenv(kVisible, setting, 1);
    const bool names_a_gpu = std::string_view(setting).find_first_of("0G") != std::string_view::npos;
    EXPECT_EQ(sign(), names_a_gpu ? GpuSign::device_node : GpuSign::hidden) << setting;
  }
  EXPECT_EQ(without_gpu(GpuSign::hidden, "").state, GpuState::absent);
}

// In a build with CUDA or without it.
TEST(Probe, AGpuThatShowsIsNeverAbsent) {
  if (std::getenv(kVisible) != nullptr) GTEST_SKIP() << kVisible << " is set";
  const GpuStatus status = probe_gpu(GpuSign::device_node);
  EXPECT_NE(status.state, GpuState::absent);
  EXPECT_EQ(status.detail.empty(), status.state == GpuState::ready);
}

}  // namespace
}  // namespace lathe::cuda
