#include "apps/bench/thread_bound.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <queue>
#include <utility>

#include "apps/bench/step_profile.h"
#include "apps/bench/timing.h"
#include "runtime/host/parallel.h"
#include "runtime/host/task_timer.h"

namespace lathe {
namespace {

constexpr auto kFigures = {&OpBound::loops, &OpBound::tasks, &OpBound::one_thread_seconds, &OpBound::serial_seconds,
                           &OpBound::bound_seconds};

using Ops = std::map<std::string, OpBound>;

// From two steps: one cut for a single thread, and one for `threads`.
Ops time_both_ways(Device& device, int threads, const std::function<void()>& step) {
  Ops ops;
  Profiler profiler(device);
  set_thread_count(1);
  step();
  for (const OpCost& op : costs_by_op(profiler.take_events(), 1)) ops[op.name].one_thread_seconds = op.seconds;

  set_thread_count(threads);
  std::vector<std::pair<int64_t, std::vector<double>>> loops;  // each with its event
  const TaskTimer timer([&](std::vector<double> tasks) {
    if (tasks.size() > 1 && profiler.innermost() >= 0) loops.emplace_back(profiler.innermost(), std::move(tasks));
  });
  step();
  const std::vector<SpanEvent> events = profiler.take_events();
  for (const OpCost& op : costs_by_op(events, 1)) ops[op.name].serial_seconds = op.seconds;
  const std::vector<std::string> names = op_of_each(events);
  for (const auto& [event, tasks] : loops) {
    OpBound& op = ops[names[event]];
    op.loops += 1;
    op.tasks += static_cast<double>(tasks.size());
    op.serial_seconds -= std::accumulate(tasks.begin(), tasks.end(), 0.0);
    op.bound_seconds += seconds_on_threads(tasks, threads);
  }
  for (auto& [name, op] : ops) op.bound_seconds += op.serial_seconds;
  return ops;
}

OpBound total_of(const ThreadBound& bound) {
  OpBound total{.name = "step"};
  for (const OpBound& op : bound.ops) {
    for (const auto figure : kFigures) total.*figure += op.*figure;
  }
  return total;
}

double speed_up_of(const OpBound& op) { return op.bound_seconds > 0 ? op.one_thread_seconds / op.bound_seconds : 0; }

}  // namespace

double seconds_on_threads(const std::vector<double>& tasks, int threads) {
  std::priority_queue free_at{std::greater(), std::vector<double>(threads)};
  double last = 0;
  for (const double seconds : tasks) {
    const double end = free_at.top() + seconds;
    free_at.pop();
    free_at.push(end);
    last = std::max(last, end);
  }
  return last;
}

ThreadBound bound_on_threads(Device& device, int threads, const std::function<void()>& step, double seconds) {
  constexpr size_t kLeastRounds = 3;
  constexpr size_t kMostRounds = 200;
  time_both_ways(device, threads, step);  // allocates, and faults pages in
  std::vector<Ops> rounds;
  while (rounds.size() < kLeastRounds || (seconds > 0 && rounds.size() < kMostRounds)) {
    seconds -= seconds_of(device, [&] { rounds.push_back(time_both_ways(device, threads, step)); });
  }
  ThreadBound bound{threads, std::ssize(rounds), {}};
  for (const auto& [name, first] : rounds[0]) {
    OpBound& op = bound.ops.emplace_back(OpBound{name});
    for (const auto figure : kFigures) {
      std::vector<double> samples;
      samples.reserve(rounds.size());
      for (Ops& round : rounds) samples.push_back(round[name].*figure);
      op.*figure = median_of(samples);
    }
  }
  std::ranges::sort(bound.ops, std::greater(), &OpBound::bound_seconds);
  return bound;
}

std::string table_of(const ThreadBound& bound) {
  constexpr std::string_view kRow = "{:<32}{:>7}{:>8}{:>13}{:>11}{:>10}{:>10}\n";
  std::string text = fmt::format(kRow, "op", "loops", "tasks", "1 thread ms", "serial ms", "bound ms", "speed-up");
  const auto add_row = [&](const OpBound& op) {
    const auto fixed = [](double x, int decimals) { return fmt::format("{:.{}f}", x, decimals); };
    text += fmt::format(kRow, op.name, fixed(op.loops, 0), op.loops > 0 ? fixed(op.tasks / op.loops, 0) : "",
                        fixed(1e3 * op.one_thread_seconds, 2), fixed(1e3 * op.serial_seconds, 2),
                        fixed(1e3 * op.bound_seconds, 2), fixed(speed_up_of(op), 1));
  };
  const OpBound total = total_of(bound);
  std::ranges::for_each(bound.ops, add_row);
  add_row(total);
  return text +
         fmt::format(
             "\nmedians of {} steps: {:.2f}% is serial, and the tasks allow {:.1f} times one thread's speed on {}\n"
             "That is a bound, from tasks timed on one thread. It leaves out shared caches, bandwidth and waits",
             bound.steps, 100 * total.serial_seconds / total.one_thread_seconds, speed_up_of(total), bound.threads);
}

std::string json_of(const ThreadBound& bound) {
  using Json = nlohmann::ordered_json;
  Json ops = Json::array();
  for (const OpBound& op : bound.ops) {
    ops.push_back({{"name", op.name},
                   {"loops", op.loops},
                   {"tasks", op.tasks},
                   {"one_thread_ms", 1e3 * op.one_thread_seconds},
                   {"serial_ms", 1e3 * op.serial_seconds},
                   {"bound_ms", 1e3 * op.bound_seconds}});
  }
  const OpBound total = total_of(bound);
  return Json{{"threads", bound.threads},
              {"steps", bound.steps},
              {"serial_share", total.serial_seconds / total.one_thread_seconds},
              {"speed_up_bound", speed_up_of(total)},
              {"ops", ops}}
      .dump();
}

}  // namespace lathe
