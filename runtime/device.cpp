#include "runtime/device.h"

#include <array>
#include <chrono>

#include "runtime/base/require.h"
#include "runtime/cpu/open.h"
#include "runtime/cuda/open.h"
#include "runtime/reference/reference_device.h"

namespace lathe {

const char* name_of(DeviceKind kind) {
  constexpr std::array kNames{"reference", "cpu", "cuda"};
  return kNames.at(static_cast<size_t>(kind));
}

// For a device that has done its work when a kernel returns.
void Device::mark_time() noexcept {
  time_marks_.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count());
}

std::vector<double> Device::take_time_marks() {
  std::vector<double> times = std::exchange(time_marks_, {});
  const double first = times.empty() ? 0 : times[0];
  for (double& time : times) time -= first;
  return times;
}

Device& open_device(DeviceKind kind) {
  if (kind == DeviceKind::cpu) return cpu::open_cpu();
  if (kind == DeviceKind::reference) {
    static auto* const reference = new ReferenceDevice;  // never destroyed, so that it outlives every tensor
    return *reference;
  }
  const cuda::GpuStatus gpu = cuda::probe_gpu();
  if (gpu.state != cuda::GpuState::ready) {
    reject("cuda cannot be used: {}. To run without a GPU, set device: cpu", gpu.detail);
  }
  return cuda::open_gpu();
}

Device& open_best_device() {
  const cuda::GpuStatus gpu = cuda::probe_gpu();
  if (gpu.state == cuda::GpuState::unusable) {
    reject("this machine has a GPU that cannot be used: {}. To run without it, set device: cpu", gpu.detail);
  }
  return gpu.state == cuda::GpuState::ready ? cuda::open_gpu() : cpu::open_cpu();
}

}  // namespace lathe
