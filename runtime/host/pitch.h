#pragma once

#include <cstdint>

#include "runtime/base/integer.h"

namespace lathe::cpu {

inline constexpr int64_t kCacheLineFloats = 16;

// The row pitch for a working copy `cols` wide: an odd number of cache lines, so that a walk down a column visits
// every cache set.
constexpr int64_t spread_pitch(int64_t cols) { return (ceil_div(cols, kCacheLineFloats) | 1) * kCacheLineFloats; }

}  // namespace lathe::cpu
