// The command line of `lathe train`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lathe {

struct TrainOptions {
  std::string config;
  std::vector<std::string> overrides;
  bool restart = false;
  bool force = false;
  bool find_nan = false;
  int64_t gpus = 0;
  std::optional<std::string> trace;
  std::optional<int64_t> trace_steps;
};

}  // namespace lathe
