// What each of a GPU's fast paths gains.
#pragma once

#include <functional>
#include <string>

#include "runtime/device.h"

namespace lathe {

// A table of the step's time as it is, without each fast path that it takes, and with the other kind of attention's
// gradient. The variants take turns for about `seconds`.
std::string fast_path_gains(Device& device, bool deterministic_attention, const std::function<void()>& step,
                            double seconds);

}  // namespace lathe
