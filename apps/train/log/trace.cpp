#include "apps/train/log/trace.h"

#include <unistd.h>

#include <string>
#include <utility>

#include "dist/comm/agree.h"
#include "runtime/base/log.h"
#include "runtime/base/require.h"
#include "runtime/io/file.h"
#include "runtime/io/json_string.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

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

// In the Trace Event Format: a rank is a process, and a span a complete event, in microseconds.
std::string events_of_rank(const std::vector<SpanEvent>& events, int rank) {
  std::string json = fmt::format(R"({{"name":"process_name","ph":"M","pid":{0},"args":{{"name":"rank {0}"}}}})", rank);
  for (const SpanEvent& event : events) {
    const auto& [name, block, backward] = event.name;
    json += fmt::format(
        ",\n"
        R"({{"name":{},"ph":"X","pid":{},"tid":0,"ts":{:.3f},"dur":{:.3f},"args":{{"block":{},"flops":{:.0f},"bytes":{:.0f}}}}})",
        json_string(fmt::format("{}{}", name, backward ? " backward" : "")), rank, 1e6 * event.start,
        1e6 * (event.end - event.start), json_string(block), event.flops, event.bytes);
  }
  return json;
}

}  // namespace

StepTrace::StepTrace(fs::path path, int64_t steps, Communicator& world)
    : path_(std::move(path)), steps_left_(steps), world_(world) {
  on_first_rank(world_, [&] { check_writable(path_); });
}

void StepTrace::start(Device& device) {
  world_.all_gather("");  // so that the ranks' clocks start together
  profiler_.emplace(device);
}

void StepTrace::count_step() {
  if (--steps_left_ == 0) finish();
}

void StepTrace::finish() {
  if (!profiler_) return;
  const std::string mine = events_of_rank(profiler_->take_events(), world_.rank());
  profiler_.reset();
  std::string json;
  for (const std::string& events : world_.all_gather(mine)) (json += json.empty() ? "" : ",\n") += events;
  if (world_.rank() != 0) return;
  try {
    write_file_atomically(path_, "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n" + json + "\n]}\n");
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
