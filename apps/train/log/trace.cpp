#include "apps/train/log/trace.h"

#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "dist/comm/agree.h"
#include "runtime/base/log.h"
#include "runtime/base/require.h"
#include "runtime/io/file.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

void check_writable(const fs::path& path) {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  std::error_code unknown;
  if (!path.has_filename() || (fs::exists(path, unknown) && !fs::is_regular_file(path, unknown))) {
    reject("--trace '{}' is not a file; name one, such as trace.json", path.string());
  }
  if (!fs::is_directory(folder, unknown) || access(folder.c_str(), W_OK) != 0) {
    reject("--trace {}: there is no folder {} to write in; create it, or name another", path.string(), folder.string());
  }
}

// In the Trace Event Format, a rank is a process and a span is a complete event. Times are in microseconds.
Json events_of_rank(const std::vector<SpanEvent>& spans, int rank) {
  Json events;
  events.push_back(
      {{"name", "process_name"}, {"ph", "M"}, {"pid", rank}, {"args", {{"name", fmt::format("rank {}", rank)}}}});
  for (const SpanEvent& span : spans) {
    const auto& [name, block, backward] = span.name;
    events.push_back({{"name", fmt::format("{}{}", name, backward ? " backward" : "")},
                      {"ph", "X"},
                      {"pid", rank},
                      {"tid", 0},
                      {"ts", std::round(1e9 * span.start) / 1e3},
                      {"dur", std::round(1e9 * (span.end - span.start)) / 1e3},
                      {"args", {{"block", block}, {"flops", span.flops}, {"bytes", span.bytes}}}});
  }
  return events;
}

}  // namespace

StepTrace::StepTrace(fs::path path, int64_t steps, Communicator& world)
    : path_(std::move(path)), steps_left_(steps), world_(world) {
  on_first_rank(world_, [&] { check_writable(path_); });
}

void StepTrace::start(Device& device) {
  world_.barrier();  // so that the ranks' clocks start together
  profiler_.emplace(device);
}

void StepTrace::count_step() {
  if (--steps_left_ == 0) finish();
}

void StepTrace::finish() {
  if (!profiler_) return;
  const std::string mine = events_of_rank(profiler_->take_events(), world_.rank()).dump();
  profiler_.reset();
  const std::vector<std::string> ranks = world_.all_gather(mine);
  if (world_.rank() != 0) return;
  Json trace = {{"displayTimeUnit", "ms"}};
  for (const std::string& events : ranks) {
    for (Json& event : Json::parse(events)) trace["traceEvents"].push_back(std::move(event));
  }
  try {
    write_file_atomically(path_, trace.dump() + "\n");
  } catch (const std::exception& error) {
    warn(fmt::format("the trace is lost: {}", error.what()));
  }
}

void StepTrace::finish_after_failure() {
  if (!profiler_) return;
  if (world_.size() > 1) {
    return warn("the run failed within the traced steps, so there is no trace; lower --trace-steps");
  }
  try {
    finish();
  } catch (const std::exception& error) {
    warn(fmt::format("the trace is lost: {}", error.what()));
  }
}

}  // namespace lathe
