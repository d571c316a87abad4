#pragma once

#include <string>
#include <vector>

#include "runtime/device.h"

namespace lathe {

struct CheckResult {
  std::string name;    // "gpt2, adamw, fp32"
  std::string errors;  // relative errors of loss, gradients and update, with their limits
  bool passed = false;
};

// Takes one training step of small models on the device and on the reference back end, in fp32 and in bf16, and
// compares the two.
std::vector<CheckResult> run_self_check(Device& device);

}  // namespace lathe
