#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace lathe {

// Called regularly with the current activity and its progress in bytes. It may throw, to stop the work.
using DataProgress = std::function<void(const std::string& activity, int64_t done, std::optional<int64_t> total)>;

}  // namespace lathe
