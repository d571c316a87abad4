// How the trials that run side by side share cores or GPUs.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "apps/sweep/config.h"

namespace lathe {

// A worker runs one trial at a time.
struct Worker {
  std::map<std::string, std::string> environment;
  std::vector<std::string> arguments;  // for `lathe train`
  std::string gpus;                    // as in CUDA_VISIBLE_DEVICES; workers with the same value share hardware
};

struct Hardware {
  int cores = 1;
  std::vector<std::string> gpus;  // that the trials would use, by their names in CUDA_VISIBLE_DEVICES
};

// By default, CPU workers are no more than the `trials` to run, and they split the cores.
std::vector<Worker> make_workers(const Placement& placement, const Hardware& hardware, int64_t threads_per_trial,
                                 int64_t trials);

// The same, for this machine.
std::vector<Worker> make_workers(const SweepConfig& config, int64_t trials);

// "4 at a time, on 2 GPUs each".
std::string describe(const std::vector<Worker>& workers, const Placement& placement);

}  // namespace lathe
