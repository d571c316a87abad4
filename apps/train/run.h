// The training loop, with all that happens between two steps: validation, logging, saving and stopping.
#pragma once

#include "apps/train/start/startup.h"

namespace lathe {

// Trains until the last step or a request to stop, and saves. All ranks call it together, after Startup::begin().
// Throws if the run diverges.
void run_training(Startup& start);

}  // namespace lathe
