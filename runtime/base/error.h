#pragma once

#include <stdexcept>

namespace lathe {

// Something the user can fix: a setting, a file, a size. The message says where, what and the fix.
// The command exits with status 2 for these, and with 1 for every other exception.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A device could not supply memory. Smaller settings fix it, so it counts as bad input.
class OutOfMemory : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace lathe
