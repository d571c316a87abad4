#pragma once

#include <functional>
#include <initializer_list>

#include "dist/comm/communicator.h"

namespace lathe {

// Runs the body on the first `size` ranks, for each size in turn. The body must not leave a collective early, so it
// uses EXPECT and never ASSERT.
void on_worlds(std::initializer_list<int> sizes, const std::function<void(Communicator&)>& body);

}  // namespace lathe
