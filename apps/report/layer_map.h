// Draws a diagnostic as a map of layer against step.
#pragma once

#include "apps/report/history.h"
#include "apps/report/plot.h"

namespace lathe {

// Draws map number `map` with its title and colour bar from `top` down, over the steps of `above`. Returns its bottom.
double draw_layer_map(Svg& svg, const History& history, size_t map, const Plot& above, double top);

}  // namespace lathe
