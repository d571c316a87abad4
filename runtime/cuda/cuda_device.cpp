#include "runtime/cuda/cuda_device.h"

#include <fmt/core.h>

#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/driver/libraries.h"
#include "runtime/cuda/driver/peak_flops.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/cuda/open.h"

namespace lathe::cuda {
namespace {

void* allocate_on_gpu(int64_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // clears the error, or a library would later report it as its own
    return nullptr;
  }
  check(status, "allocating memory");
  return memory;
}

// Destructors call this, so it cannot throw. An error from queued work stays set, and the next checked call reports it.
void free_on_gpu(void* memory, int64_t /*bytes*/) {
  cudaDeviceSynchronize();
  cudaFree(memory);
}

}  // namespace

CudaDevice::CudaDevice() : Device(DeviceKind::cuda, {"GPU", allocate_on_gpu, free_on_gpu}) {
  stream();  // made here, where a failure may throw
  reset_fast_paths();
}

std::string CudaDevice::description() const {
  return fmt::format("{}, sm_{}{}", properties().name, properties().major, properties().minor);
}

std::vector<Library> CudaDevice::libraries() const { return library_versions(); }

int64_t CudaDevice::available_bytes() const {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "reading the free memory");
  return static_cast<int64_t>(free);
}

std::optional<double> CudaDevice::peak_flops(DType type) const { return published_peak_flops(properties().name, type); }

void CudaDevice::upload(void* destination, const void* host_source, int64_t bytes) {
  staging_.upload(destination, host_source, bytes);
}

void CudaDevice::download(void* host_destination, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(host_destination, source, bytes, cudaMemcpyDeviceToHost, stream()), "a download");
  synchronize();
}

void CudaDevice::zero(void* destination, int64_t bytes) {
  if (bytes > 0) check(cudaMemsetAsync(destination, 0, bytes, stream()), "zeroing memory");
}

void CudaDevice::synchronize() { check(cudaStreamSynchronize(stream()), "queued work"); }

Device& open_gpu() {
  // Never destroyed: static tensors may outlive it, and at exit the CUDA runtime may already be gone.
  static auto* const device = new CudaDevice;
  return *device;
}

}  // namespace lathe::cuda
