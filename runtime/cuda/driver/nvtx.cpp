#include "runtime/cuda/driver/nvtx.h"

#include <fmt/core.h>
#include <nvtx3/nvToolsExt.h>

#include <array>

namespace lathe::cuda {

void push_nvtx_range(std::string_view name, bool backward) {
  std::array<char, 64> text{};
  fmt::format_to_n(text.data(), text.size() - 1, "{}{}", name, backward ? " backward" : "");
  nvtxRangePushA(text.data());
}

void pop_nvtx_range() { nvtxRangePop(); }

}  // namespace lathe::cuda
