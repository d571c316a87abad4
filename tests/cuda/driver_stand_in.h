// A libcuda.so.1 without a GPU behind it. It accepts any compiled code, and notes which kernels it is asked for.
#pragma once

#include <string>
#include <vector>

namespace lathe {

// The names of the kernels that were loaded since the last call.
std::vector<std::string> take_loaded_kernels();

}  // namespace lathe
