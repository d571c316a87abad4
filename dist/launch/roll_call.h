#pragma once

#include <filesystem>
#include <string>

namespace lathe {

// Passes rank 0's message to ranks that cannot talk yet, and returns it. The other ranks pass any text of the same
// length. They use files whose paths begin with `prefix`, and ignore those that a killed launch has left.
// Throws if a rank does not come in time.
std::string roll_call(const std::filesystem::path& prefix, int rank, int size, double timeout_s, std::string message);

}  // namespace lathe
