#pragma once

#include "dist/comm/communicator.h"
#include "runtime/device.h"

namespace lathe {

// Checks the gradient of steps that have several backward passes, or none, in every layout. Collective, on an even
// number of ranks or on one.
void expect_passes_to_add_up(Communicator& world, Device& device);

}  // namespace lathe
