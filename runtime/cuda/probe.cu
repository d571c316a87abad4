// Decides whether this build can run on the machine's GPU, and if not, why.
#include <cstdlib>
#include <string>

#include "runtime/base/error.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/driver/libraries.h"
#include "runtime/cuda/driver/machine.h"

namespace lathe::cuda {
namespace {

// Compiled for the same architectures as every other kernel.
__global__ void empty_kernel() {}

std::string why_no_device(cudaError_t status) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0 || status == cudaErrorStubLibrary) {
    return "the NVIDIA driver's library, libcuda.so.1, is missing; install it, or start the container with GPU access";
  }
  if (status == cudaErrorInsufficientDriver) {
    return "the NVIDIA driver supports CUDA " + version_text(driver) + " and this build needs " +
           version_text(CUDART_VERSION) + "; update the driver, or build with an older toolkit";
  }
  return std::string("CUDA does not start (") + cudaGetErrorString(status) + "); check the driver with nvidia-smi";
}

// Empty if there is no obstacle.
std::string obstacle_to_running() {
  cudaDeviceProp card{};
  cudaError_t status = cudaGetDeviceProperties(&card, gpu_index());
  if (status != cudaSuccess) return why_no_device(status);
  const std::string name = card.name;
  const std::string architecture = std::to_string(card.major * 10 + card.minor);
  if (card.major < 8) return name + " is sm_" + architecture + ", and the kernels need sm_80 (Ampere) or newer";

  cudaFuncAttributes attributes{};
  status = cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(&empty_kernel));
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
      status == cudaErrorUnsupportedPtxVersion) {
    return "this build has no kernels for " + name + "; configure with -DCMAKE_CUDA_ARCHITECTURES=" + architecture;
  }
  if (status != cudaSuccess) {
    return name + " cannot be opened (" + cudaGetErrorString(status) + "); see with nvidia-smi what else is using it";
  }
  try {
    check_required_libraries();
  } catch (const InputError& missing) {
    return missing.what();
  }
  return "";
}

}  // namespace

GpuStatus probe_gpu(GpuSign sign) {
  int count = 0;  // a failing call leaves it untouched
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice && std::getenv("CUDA_VISIBLE_DEVICES") != nullptr) sign = GpuSign::hidden;
  if (status != cudaSuccess || count == 0) return without_gpu(sign, why_no_device(status));
  const std::string obstacle = obstacle_to_running();
  return {obstacle.empty() ? GpuState::ready : GpuState::unusable, obstacle};
}

}  // namespace lathe::cuda
