// Grid search and coordinate descent. A search keeps no state: it replays the losses known so far, and returns the
// points that it needs. So neither the order in which trials end nor an interruption changes its path.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apps/sweep/axis.h"
#include "runtime/base/function_ref.h"

namespace lathe {

// A position on each axis.
using Point = std::vector<int>;

enum class SearchMethod : uint8_t { coordinate, grid };

struct SearchSpace {
  SearchMethod method = SearchMethod::coordinate;
  std::vector<Axis> axes;
  Point start;           // of coordinate descent
  double threshold = 0;  // it moves only for a loss that is lower by more than this
};

struct SearchState {
  std::vector<Point> points;       // each once, in the order asked for
  bool is_done = false;            // if not, some of them have no loss yet
  std::optional<Point> best;       // once done, unless no loss is finite
  std::vector<std::string> edges;  // keys whose best value has an untried neighbour
};

// Every combination of the listed values. The last axis changes fastest.
std::vector<Point> grid_of(const std::vector<Axis>& axes);

// `loss_at` is absent while unknown, and infinite for a trial that diverged or failed. Coordinate descent leaves out
// the points that are not `is_valid`.
SearchState replay_search(const SearchSpace& space, FunctionRef<std::optional<double>(const Point&)> loss_at,
                          FunctionRef<bool(const Point&)> is_valid);

}  // namespace lathe
