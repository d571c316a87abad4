// Where a rule lets a parameter be cut.
#include <algorithm>
#include <array>
#include <numeric>

#include "optim/rule.h"
#include "optim/segment.h"

namespace lathe {

const char* name_of(Granularity granularity) {
  constexpr std::array kNames{"element", "row", "head block", "unit", "matrix"};
  return kNames.at(static_cast<size_t>(granularity));
}

int64_t group_size(Granularity granularity, const ParamInfo& param) {
  if (granularity == Granularity::element) return 1;
  if (granularity == Granularity::row) return param.cols();
  return granularity == Granularity::head_block ? param.unit_size() / param.heads : param.unit_size();
}

int64_t cut_multiple(Granularity granularity, const ParamInfo& param) {
  // Ranks share their partial sums of a unit. A row or a head stays on one rank, so its sums need no sharing.
  const int64_t whole = granularity == Granularity::unit ? 1 : group_size(granularity, param);
  return std::min(param.unit_size(), std::lcm(whole, kChunk));
}

}  // namespace lathe
