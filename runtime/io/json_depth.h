#pragma once

#include "runtime/io/json_limits.h"

namespace lathe {

inline int64_t json_depth(std::string_view text) { return measure_json(text).depth; }

}  // namespace lathe
