// The two benchmarks, `lathe bench step` and `lathe bench optim`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lathe {

struct BenchStepOptions {
  std::string config;
  std::vector<std::string> overrides;
  float seconds = 5;
  bool fast_paths = false;
  std::optional<int64_t> threads;
  bool json = false;
};
void bench_step_command(const BenchStepOptions& options);

struct BenchOptimOptions {
  std::string config;
  std::vector<std::string> overrides;
  std::optional<std::string> rules;
  float seconds = 2;
  int64_t split = 0;
  bool json = false;
};
void bench_optim_command(const BenchOptimOptions& options);

}  // namespace lathe
