// What the operating system says about NVIDIA GPUs, for when CUDA cannot be asked or finds none.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/cuda/open.h"

namespace lathe::cuda {

enum class GpuSign : uint8_t {
  none,
  hidden,          // CUDA_VISIBLE_DEVICES names no GPU
  without_driver,  // a card on the PCI bus that NVIDIA's kernel driver does not hold
  device_node,     // /dev/nvidia0 or the like
};

// Looks in dev/ and sys/ under `root`.
GpuSign look_for_gpu(const std::string& root = "/");

// The status when this program cannot reach a GPU. If the machine has one, `obstacle` gives the cause and the fix.
GpuStatus without_gpu(GpuSign sign, const std::string& obstacle);

// probe_gpu() on a machine that shows this sign.
GpuStatus probe_gpu(GpuSign sign);

}  // namespace lathe::cuda
