#include "apps/sweep/search.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

namespace lathe {
namespace {

Point moved(Point point, size_t axis, int position) {
  point[axis] = position;
  return point;
}

class Search {
 public:
  Search(const SearchSpace& space, FunctionRef<std::optional<double>(const Point&)> loss_at,
         FunctionRef<bool(const Point&)> is_valid)
      : space_(space), loss_at_(loss_at), is_valid_(is_valid) {}

  SearchState run() && {
    const std::optional<Point> best = space_.method == SearchMethod::grid ? lowest(grid_of(space_.axes)) : descend();
    state_.is_done = best.has_value();
    if (best && std::isfinite(*loss_at_(*best))) {
      state_.best = best;
      for (size_t axis = 0; axis < space_.axes.size(); ++axis) {
        if (is_on_edge(*best, axis)) state_.edges.push_back(space_.axes[axis].key());
      }
    }
    return std::move(state_);
  }

 private:
  // Asks for all the points. Returns the first with the lowest loss, once all have one.
  std::optional<Point> lowest(const std::vector<Point>& points) {
    for (const Point& point : points) {
      if (asked_.insert(point).second) state_.points.push_back(point);
    }
    if (!std::ranges::all_of(points, [&](const Point& point) { return loss_at_(point).has_value(); })) return {};
    return std::ranges::min(points, {}, [&](const Point& point) { return *loss_at_(point); });
  }

  bool exists(const Point& point, size_t axis) const { return space_.axes[axis].at(point[axis]) && is_valid_(point); }

  // Returns the listed values until they have been asked for, and then the current value's two neighbours too. So a
  // range grows only past an edge that turned out best.
  std::vector<Point> line_through(const Point& current, size_t index) const {
    const Axis& axis = space_.axes[index];
    std::vector<Point> line = {current};
    const auto add = [&](int position) {
      Point point = moved(current, index, position);
      if (axis.reaches(position, space_.start[index]) && exists(point, index)) line.push_back(std::move(point));
    };
    if (axis.listed() > 1) {
      for (int i = 0; i < axis.listed(); ++i) add(i);
      if (!std::ranges::all_of(line, [&](const Point& point) { return asked_.contains(point); })) return line;
    }
    add(current[index] - 1);
    add(current[index] + 1);
    return line;
  }

  // Moves along one axis until the loss stops falling and no new point appears.
  std::optional<Point> descend_along(Point current, size_t axis) {
    for (;;) {
      const size_t asked = asked_.size();
      const std::optional<Point> best = lowest(line_through(current, axis));
      if (!best) return std::nullopt;
      if (*loss_at_(*best) < *loss_at_(current) - space_.threshold) {
        current = *best;
      } else if (asked_.size() == asked) {
        return current;
      }
    }
  }

  // Takes the axes in turn until none moves. Every move lowers the loss and the points are finite, so it ends.
  std::optional<Point> descend() {
    if (space_.axes.empty()) return lowest({space_.start});
    Point current = space_.start;
    for (size_t axis = 0, settled = 0; settled < space_.axes.size(); axis = (axis + 1) % space_.axes.size()) {
      const std::optional<Point> next = descend_along(current, axis);
      if (!next) return std::nullopt;
      settled = *next == current ? settled + 1 : 1;
      current = *next;
    }
    return current;
  }

  bool is_on_edge(const Point& best, size_t axis) const {
    return std::ranges::any_of(std::vector{best[axis] - 1, best[axis] + 1}, [&](int position) {
      const Point neighbour = moved(best, axis, position);
      return !asked_.contains(neighbour) && exists(neighbour, axis);
    });
  }

  const SearchSpace& space_;
  FunctionRef<std::optional<double>(const Point&)> loss_at_;
  FunctionRef<bool(const Point&)> is_valid_;
  std::set<Point> asked_;
  SearchState state_;
};

}  // namespace

std::vector<Point> grid_of(const std::vector<Axis>& axes) {
  std::vector<Point> points = {Point(axes.size())};
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    for (const Point& point : std::exchange(points, {})) {
      for (int i = 0; i < axes[axis].listed(); ++i) points.push_back(moved(point, axis, i));
    }
  }
  return points;
}

SearchState replay_search(const SearchSpace& space, FunctionRef<std::optional<double>(const Point&)> loss_at,
                          FunctionRef<bool(const Point&)> is_valid) {
  return Search(space, loss_at, is_valid).run();
}

}  // namespace lathe
