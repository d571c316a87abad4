#pragma once

#include <cerrno>

#include "runtime/base/error.h"

namespace lathe {

// The system cannot give a file's bytes just now. That says nothing about the file, so it must not be taken for damage.
class ReadError : public InputError {
 public:
  using InputError::InputError;
};

// Whether this errno says that there is no such file. Any other leaves that open.
inline bool means_absent(int code) {
  return code == ENOENT || code == ENOTDIR || code == ELOOP || code == ENAMETOOLONG;
}

}  // namespace lathe
