#pragma once

#include <functional>
#include <string>

namespace lathe {

using WarningHandler = std::function<void(const std::string&)>;

// Reports something that the user should know but that does not stop the work. Goes to stderr by default.
void warn(const std::string& message);

// Replaces the destination of warnings and returns the previous one.
WarningHandler set_warning_handler(WarningHandler handler);

}  // namespace lathe
