#include "runtime/cpu/cpu_device.h"

#include <fmt/core.h>

#include "runtime/cpu/matmul/tile.h"
#include "runtime/cpu/open.h"
#include "runtime/cpu/processor.h"
#include "runtime/host/address_limit.h"
#include "runtime/host/parallel.h"

namespace lathe::cpu {

std::string CpuDevice::description() const {
  const int threads = thread_count();
  return fmt::format("{}, {} thread{}, {}", processor_name(), threads, threads == 1 ? "" : "s", instruction_set());
}

std::vector<Library> CpuDevice::libraries() const {
  std::vector<Library> all = HostDevice::libraries();
  if (gemm_library_ == GemmLibrary::onednn || library_for(DType::bf16) == GemmLibrary::onednn_primitive)
    all.push_back({"oneDNN", onednn_version()});
  all.push_back({"Highway", highway_version()});
  return all;
}

GemmLibrary CpuDevice::library_for(DType factors) const {
  if (gemm_library_ == GemmLibrary::cblas) reserve_blas_memory(thread_count());
  if (gemm_library_ == GemmLibrary::onednn) require_room_for_onednn(thread_count());
  const bool is_native = factors == DType::bf16 && gemm_library_ == GemmLibrary::onednn && has_bf16_matmul();
  return is_native ? GemmLibrary::onednn_primitive : gemm_library_;
}

// bf16 that is converted to fp32 for the matmul has fp32's peak. We do not know the peak of bf16 instructions.
std::optional<double> CpuDevice::peak_flops(DType type) const {
  const GemmLibrary library = library_for(type);
  const bool is_native =
      library == GemmLibrary::onednn_primitive || (library == GemmLibrary::builtin && multiplies_pairs());
  if (type == DType::bf16 && is_native) return std::nullopt;
  static const double per_thread = measure_peak_flops() / thread_count();
  return per_thread * thread_count();
}

Device& open_cpu() {
  static auto* const device = new CpuDevice(best_gemm_library());  // never destroyed: static tensors may outlive it
  return *device;
}

}  // namespace lathe::cpu
