// What nvcc gives to kernel code, for the host compiler: the built-ins that our kernels use, and a host version of each
// function in runtime/cuda/hardware.cuh. The build puts this file in front of every source that holds kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <source_location>
#include <type_traits>

#include "runtime/dtype.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/threads.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): these names are CUDA's.
#undef __shared__
#define __shared__ static  // thread blocks run one at a time
#undef __launch_bounds__
#define __launch_bounds__(...)

inline void __syncthreads(std::source_location where = std::source_location::current()) {
  lathe::emulator::block_barrier(where.line());
}

inline void __syncwarp() { lathe::emulator::warp_barrier(); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source_lane) {
  static_assert(sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = lathe::emulator::shuffle(mask, bits, source_lane);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, lathe::emulator::current_lane() ^ distance);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#define LATHE_UNROLL
#define LATHE_NO_UNROLL

namespace lathe::cuda {

template <class... Params>
cudaError_t start_kernel(void (*kernel)(Params...), const cudaLaunchConfig_t& config, Params&... args) {
  static_assert((std::is_trivially_copyable_v<Params> && ...), "a kernel's arguments are copied as bytes");
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some are pointers.
  static_assert((sizeof(Params) + ... + 0) <= 4096, "a kernel's arguments must fit 4 KiB");
  [[maybe_unused]] const auto check_argument = []<class T>(const T& argument) {
    if constexpr (std::is_pointer_v<T>) {
      if (argument != nullptr && !emulator::is_device_memory(static_cast<const void*>(argument), 0)) {
        emulator::fault("a kernel was given a pointer that is not to device memory");
      }
    }
  };
  (check_argument(args), ...);
  return emulator::run_grid(reinterpret_cast<const void*>(kernel), config, [&] { kernel(args...); });
}

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(emulator::dynamic_shared_memory());
}

inline uint32_t pack_bf16(float first, float second) {
  return uint32_t{to_bf16(first).bits} | uint32_t{to_bf16(second).bits} << 16;
}

template <class Pack>
void store_whole(void* destination, const Pack& pack) {
  if (!emulator::is_device_memory(destination, 0)) emulator::fault("a global store outside device memory");
  if (reinterpret_cast<uintptr_t>(destination) % sizeof pack != 0) emulator::fault("a store to a misaligned address");
  std::memcpy(destination, &pack, sizeof pack);
}

inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

void copy_async(void* shared, const void* global, bool valid);
void wait_for_copies();
void load_tiles(uint32_t (&out)[4], const void* row);
void load_tiles_transposed(uint32_t (&out)[4], const void* row);
void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

}  // namespace lathe::cuda
