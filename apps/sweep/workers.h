// How the trials that run side by side share cores or GPUs.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "apps/sweep/config.h"

namespace lathe {

// A place for one trial at a time.
struct Slot {
  std::map<std::string, std::string> environment;
  std::vector<std::string> arguments;  // for `lathe train`
  std::string gpus;                    // as in CUDA_VISIBLE_DEVICES; slots with the same share their hardware
};

struct Hardware {
  int cores = 1;
  std::vector<std::string> gpus;  // that the trials would use, by their names in CUDA_VISIBLE_DEVICES
};

// By default the cores are split among no more slots than there are `trials` to run.
std::vector<Slot> make_slots(const Placement& placement, const Hardware& hardware, int64_t threads_per_trial,
                             int64_t trials);

// The same, for this machine.
std::vector<Slot> make_slots(const SweepConfig& config, int64_t trials);

// "4 at a time, on 2 GPUs each".
std::string describe(const std::vector<Slot>& slots, const Placement& placement);

}  // namespace lathe
