#include "runtime/base/log.h"

#include <cstdio>
#include <utility>

namespace lathe {
namespace {

WarningHandler& warning_handler() {
  static WarningHandler handler;
  return handler;
}

}  // namespace

void warn(const std::string& message) {
  if (warning_handler()) {
    warning_handler()(message);
  } else {
    std::fprintf(stderr, "warning: %s\n", message.c_str());
  }
}

WarningHandler set_warning_handler(WarningHandler handler) {
  return std::exchange(warning_handler(), std::move(handler));
}

}  // namespace lathe
