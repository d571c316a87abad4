// What attention knows of positions.
#pragma once

#include <vector>

#include "model/config.h"
#include "model/forward_context.h"

namespace lathe {

// The R/2 rotary frequencies, after any scaling.
std::vector<double> rope_frequencies(const ModelConfig& config);

// Keeps the tables of the longest sequence so far.
class PositionTables {
 public:
  // A context with the angles and the query growth of positions [first, first + count).
  ForwardContext context(const ModelConfig& config, Device& device, int64_t first, int64_t count);

 private:
  int64_t length_ = 0;
  ForwardContext tables_;
};

}  // namespace lathe
