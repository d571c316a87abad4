#pragma once

#include <cerrno>

#include "runtime/base/error.h"

namespace lathe {

// The system failed to read a file. The file itself may be intact, so callers must not treat it as damaged.
class ReadError : public InputError {
 public:
  using InputError::InputError;
};

// Whether this errno means that the file does not exist. After any other error, it may exist.
inline bool means_absent(int code) {
  return code == ENOENT || code == ENOTDIR || code == ELOOP || code == ENAMETOOLONG;
}

}  // namespace lathe
