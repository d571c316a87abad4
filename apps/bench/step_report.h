// What `lathe bench` measured, as a table or as JSON.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apps/bench/step_profile.h"
#include "runtime/cuda/fast_paths/choices.h"

namespace lathe {

struct StepReport {
  std::vector<OpCost> ops;
  int64_t steps = 0;
  int64_t tokens_per_step = 0;
  int64_t activation_bytes = 0;    // the peak, beyond weights, gradients and state
  int64_t system_allocations = 0;  // over all the steps, as are the page faults
  int64_t page_faults = 0;
  double matmul_speed = 0;
  double bandwidth = 0;
  std::optional<double> peak_flops;
  double model_flops = 0;             // of a step, as MFU counts them
  std::vector<cuda::Choice> matmuls;  // on a GPU, as are the fast paths
  std::vector<std::string> fast_paths;
};

std::string table_of(const StepReport& report);
std::string json_of(const StepReport& report);

}  // namespace lathe
