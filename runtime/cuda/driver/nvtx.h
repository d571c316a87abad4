// Ranges that Nsight Systems and Nsight Compute show. They do nothing without such a tool, or in a build without CUDA.
#pragma once

#include <string_view>

namespace lathe::cuda {

void push_nvtx_range(std::string_view name, bool backward);
void pop_nvtx_range();

}  // namespace lathe::cuda
