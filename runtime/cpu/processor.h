// What this processor is, and how fast it can go.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lathe::cpu {

// The name that the operating system reports, or "CPU".
std::string processor_name();

// The instruction set that the kernels use: "AVX-512", "AVX2", "NEON" or "portable".
std::string instruction_set();
// The Highway targets that are compiled in and that this processor can run, best first.
std::vector<int64_t> simd_targets();
std::string highway_version();

// The fp32 FLOP/s of all threads together, in a loop of nothing but multiply-adds. Takes about 20 ms.
double measure_peak_flops();

}  // namespace lathe::cpu
