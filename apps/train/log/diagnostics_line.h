// A line of diagnostics.jsonl.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "apps/train/diagnostics.h"
#include "apps/train/log/metrics_line.h"

namespace lathe {

LogLine diagnostics_line(int64_t step, int64_t tokens, const Diagnostics& diagnostics);

// Such a line as a flat JSON object, whose keys are TensorBoard's tags: layers/max_logit/0, stable_rank/head.weight,
// noise/scale. Damaged parts are left out.
std::string diagnostics_as_scalars(std::string_view text);

}  // namespace lathe
