// Formatted checks. Kept apart from error.h so that files compiled by nvcc need not parse fmt.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "runtime/base/error.h"

namespace lathe {

// Rejects something that came from the user.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace lathe

// Checks a function's preconditions. It is a macro so that the message is built only on failure.
#define LATHE_REQUIRE(condition, ...)                                        \
  do {                                                                       \
    if (!(condition)) throw std::invalid_argument(fmt::format(__VA_ARGS__)); \
  } while (false)
