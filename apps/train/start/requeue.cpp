#include "apps/train/start/requeue.h"

#include <algorithm>
#include <cstdlib>

#include "dist/comm/agree.h"

namespace lathe {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool has_counted_a_restart() {
  const auto counts = [](const char* name) { return !variable(name).empty() && variable(name) != "0"; };
  return counts("SLURM_RESTART_COUNT") || counts("TORCHELASTIC_RESTART_COUNT");
}

// Slurm comes first, since a torchrun inside a requeued job may draw another id.
std::string job_name() {
  if (const std::string id = variable("SLURM_JOB_ID"); !id.empty()) return "slurm " + id;
  if (const std::string id = variable("TORCHELASTIC_RUN_ID"); !id.empty()) return "torchrun " + id;
  return "";
}

}  // namespace

// A worker's error file is AGENT/attempt_N/RANK/error.json, and each torchrun draws a new name for AGENT.
Job this_job() {
  const std::filesystem::path error_file = variable("TORCHELASTIC_ERROR_FILE");
  return {job_name(), error_file.parent_path().parent_path().parent_path()};
}

// Each of torchrun's hosts counts only its own failures, so one rank's count is enough; and none counts a host that
// joins or leaves. An attempt may also have ended before it deleted the run of another job, which is then still due.
bool is_requeued_onto(const RunFolder& folder, Communicator& world) {
  const bool is_counted = std::ranges::count(world.all_gather(has_counted_a_restart() ? "yes" : ""), "yes") > 0;
  bool is_ours = false;
  on_first_rank(world, [&] {
    const Job now = this_job();
    is_ours = std::ranges::any_of(folder.jobs(), [&](const std::optional<Job>& job) {
      if (!job) return is_counted;
      return (is_counted && job->name == now.name) || (!now.agent.empty() && job->agent == now.agent);
    });
  });
  return !from_first_rank(world, is_ours ? "yes" : "").empty();
}

}  // namespace lathe
