#pragma once

#include <optional>
#include <string_view>

#include "runtime/dtype.h"

namespace lathe::cuda {

// NVIDIA's published dense peak for the card that the driver calls `name`, in FLOP/s, if we know the card.
std::optional<double> published_peak_flops(std::string_view name, DType type);

}  // namespace lathe::cuda
