// Multiplies parts of the weights after a step, in one pass.
#pragma once

#include <vector>

#include "optim/segment.h"
#include "optim/step.h"

namespace lathe {

struct ScaledChunk {
  Chunk chunk;  // of a table on the device
  float factor;
};

// Writes the master weights and the bf16 ones. If the step has recorded the weights' changes, it adds to those.
void scale_chunks(Device& device, const std::vector<ScaledChunk>& chunks, const Step& step);

}  // namespace lathe
