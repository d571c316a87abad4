// The emulated GPU, as a test sets it up and watches it.
#pragma once

#include <cuda_runtime_api.h>

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <string>

namespace lathe::emulator {

// The order in which thread blocks, warps and lanes run. `alternating` reverses it at every thread block and launch.
enum class Order : uint8_t { alternating, forward, reversed };

struct Settings {
  Order order = Order::alternating;
  int driver_version = CUDART_VERSION;            // 0: no driver library
  cudaError_t device_count_status = cudaSuccess;  // from cudaGetDeviceCount
  cudaError_t kernel_image_status = cudaSuccess;  // from cudaFuncGetAttributes
  int gpus = 1;
  int architecture = 80;
  std::string missing_library;     // a file that dlopen does not find
  bool has_bias_epilogue = true;   // in cuBLASLt's heuristic
  bool fickle_rounding = false;    // cuBLAS's results vary with a batch's size and alignment, as real ones may
  int failing_factorizations = 0;  // cuSOLVER spoils this many of its next results
  int fastest_algorithm = 0;       // cuBLASLt's others take 10 microseconds more, and each rounds in its own way
  int epilogue_microseconds = 0;   // that any epilogue adds
};

struct Counters {
  int64_t launches = 0;       // kernels, and library calls that compute
  int64_t host_syncs = 0;     // waits for the stream or for an unfinished event; not the wait before freeing memory
  int64_t multiply_adds = 0;  // by cuBLASLt
  int64_t heuristic_queries = 0;
  int64_t extra_microseconds = 0;  // beyond the one that each launch and upload takes
  int64_t mma_instructions = 0;    // by our kernels, counted by warp
  int64_t async_copies = 0;        // of 16 bytes each
  int64_t cudnn_calls = 0;
  int64_t cutlass_calls = 0;
};

Settings& settings();
Counters& counters();

// The smallest limits among the supported cards, on few multiprocessors so that small shapes fill it.
inline constexpr int kMaxSharedBytes = 99 << 10;
inline constexpr int kMultiprocessors = 4;
inline constexpr int64_t kMemoryBytes = int64_t{1} << 30;

// Ends the process, for something that a GPU leaves undefined.
[[noreturn]] void fault(const char* what);

// Whether this is the stream that the program created, and not the default one.
bool is_own_stream(cudaStream_t stream);

// A factor for a library's result: 1, or with `fickle_rounding` a little more, by batch size and by any misalignment.
inline float rounding_of(int batch, std::initializer_list<const void*> operands) {
  int ulps = batch - 1;
  for (const void* operand : operands) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(operand) % 256;
    if (offset != 0) ulps += 8 - std::countr_zero(offset);
  }
  return settings().fickle_rounding ? 1 + 0x1p-23f * static_cast<float>(ulps) : 1;
}

// Prints the broken rule and returns `status`, as a library with its log turned on would.
void log_refusal(const char* rule);
template <class Status>
Status refuse(Status status, const char* rule) {
  log_refusal(rule);
  return status;
}

}  // namespace lathe::emulator
