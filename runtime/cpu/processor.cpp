#include "runtime/cpu/processor.h"

#include <fmt/core.h>
#include <omp.h>

#include <algorithm>
#include <chrono>
#include <fstream>

#include "runtime/host/parallel.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/processor.cpp"
#include "runtime/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

// Returns the FLOPs done. Twelve independent chains fill two pipes of latency 6, and fit AVX2's registers.
int64_t multiply_add_burst() {
  constexpr int kChains = 12;
  constexpr int64_t kRounds = 400000;
  volatile float opaque = 0.5f;  // keeps the compiler from solving the loop, or dropping it
  const Floats half = splat(opaque);
  Floats chains[kChains];
  for (Floats& chain : chains) chain = splat(opaque);
  for (int64_t round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (Floats& chain : chains) chain = hn::MulAdd(half, half, chain);
  }
#pragma GCC unroll 12
  for (const Floats& chain : chains) opaque = sum_of(chain);
  return 2 * kLanes * kChains * kRounds;
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(multiply_add_burst);

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

std::vector<int64_t> simd_targets() { return hwy::SupportedAndGeneratedTargets(); }

std::string instruction_set() {
  switch (simd_targets().front()) {
    case HWY_AVX3:
      return "AVX-512";
    case HWY_AVX2:
      return "AVX2";
    case HWY_NEON:
      return "NEON";
    default:
      return "portable";
  }
}

std::string highway_version() { return fmt::format("{}.{}.{}", HWY_MAJOR, HWY_MINOR, HWY_PATCH); }

// Each thread times short bursts of its own, and we take the median. That ignores both the waits for a core on a busy
// machine, and the rare burst that had a shared core to itself.
double measure_peak_flops() {
  constexpr int kBursts = 20;
  std::vector<double> speeds;
  for (int burst = 0; burst < kBursts; ++burst) {
    const size_t first = speeds.size();
    speeds.resize(first + thread_count());
    parallel_for(thread_count(), [&](int64_t task, int /*thread*/) {
      const auto start = std::chrono::steady_clock::now();
      const auto flops = static_cast<double>(HWY_DYNAMIC_DISPATCH(multiply_add_burst)());
      speeds[first + task] = flops / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    });
  }
  std::ranges::sort(speeds);
  return speeds[speeds.size() / 2] * std::min(thread_count(), omp_get_num_procs());
}

}  // namespace lathe::cpu
#endif
