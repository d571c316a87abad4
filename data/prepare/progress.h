#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace lathe {

// Is told now and then what is under way, and how many bytes of it are done. It may throw, to stop the work.
using DataProgress = std::function<void(const std::string& activity, int64_t done, std::optional<int64_t> total)>;

}  // namespace lathe
