#include "apps/train/start/requeue.h"

#include <algorithm>
#include <cstdlib>

#include "apps/ranks.h"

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

// Each torchrun host counts only its own failures, so one rank's count is enough. No host counts the restart when
// another joins or leaves, which only the agent's name shows. A run that another job began is still to be deleted.
bool is_requeued_onto(const RunFolder& folder, Communicator& world) {
  const bool is_counted = std::ranges::count(world.all_gather(has_counted_a_restart()), true) > 0;
  return first_rank_finds(world, [&] {
    const Job now = this_job();
    return std::ranges::any_of(folder.jobs(), [&](const std::optional<Job>& job) {
      if (!job) return is_counted;
      return (is_counted && job->name == now.name) || (!now.agent.empty() && job->agent == now.agent);
    });
  });
}

}  // namespace lathe
