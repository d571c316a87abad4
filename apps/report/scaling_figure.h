#pragma once

#include <string>

#include "apps/report/scaling.h"

namespace lathe {

// A stand-alone SVG file, or "" unless some arm has values at two sizes.
std::string scaling_figure(const Chart& chart);

}  // namespace lathe
