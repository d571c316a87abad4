#pragma once

#include "apps/train/config.h"
#include "dist/grid.h"

namespace lathe {

// make_grid(), which also checks the pipeline against the model. Its errors offer only values that fit both the ranks
// and the model, whereas dist/ and model/ each know one of the two.
Grid grid_for(const RunConfig& config, int world_size);

}  // namespace lathe
