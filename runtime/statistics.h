// Numbers that a step reports, such as its loss and its experts' loads. They are found by name.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/tensor.h"

namespace lathe {

// Of one micro-batch: fp32 tensors, still on the device. All micro-batches report the same names and shapes.
struct MicroBatchReport {
  MicroBatchReport(Tensor loss) : values{{"loss", std::move(loss)}} {}  // implicit, so a bare loss is a report

  std::map<std::string, Tensor> values;
};

// Of a whole step: under each name, the values of every micro-batch in turn.
using Statistics = std::map<std::string, std::vector<float>>;

}  // namespace lathe
