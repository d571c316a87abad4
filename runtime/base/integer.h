#pragma once

#include <cstdint>

#include "runtime/portable.h"

namespace lathe {

LATHE_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
LATHE_HOST_DEVICE constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace lathe
