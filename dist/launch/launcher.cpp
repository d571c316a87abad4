#include "dist/launch/launcher.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <sstream>
#include <string_view>

#include "dist/launch/process_info.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

enum class Family : uint8_t { mpi, slurm, torchrun };

struct Launcher {
  Family family;
  const char* sign;  // set by this launcher alone
  const char* size;
  const char* rank;
  const char* local_size;
  const char* local_rank;
};

// Innermost first. SLURM_NTASKS is no sign: a batch script has it too, and runs once. The last two rows are for
// variables that several launchers, and people's own scripts, set.
constexpr std::array<Launcher, 7> kLaunchers = {{
    {Family::torchrun, "TORCHELASTIC_RUN_ID", "WORLD_SIZE", "RANK", "LOCAL_WORLD_SIZE", "LOCAL_RANK"},
    {Family::mpi, "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK"},
    {Family::mpi, "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_LOCAL_SIZE",
     "MV2_COMM_WORLD_LOCAL_RANK"},
    {Family::mpi, "MPI_LOCALNRANKS", "PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"},
    {Family::slurm, "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "", "SLURM_LOCALID"},
    {Family::mpi, "PMI_SIZE", "PMI_SIZE", "PMI_RANK", "", ""},
    {Family::torchrun, "WORLD_SIZE", "WORLD_SIZE", "RANK", "LOCAL_WORLD_SIZE", "LOCAL_RANK"},
}};

const char* name_of(Family family) {
  constexpr std::array kNames{"mpirun", "srun", "torchrun"};
  return kNames.at(static_cast<size_t>(family));
}

std::string text_of(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

std::optional<int> number_of(const char* variable) {
  const std::string text = text_of(variable);
  if (text.empty()) return std::nullopt;
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0) {
    reject("the launcher's variable {}={} is not a whole number; correct or unset it", variable, text);
  }
  return value;
}

// Slurm lists the tasks of all nodes at once: "8(x2),4" is 8, 8 and 4.
std::optional<int> slurm_tasks_here() {
  std::optional<int> node = number_of("SLURM_NODEID");
  std::istringstream list(text_of("SLURM_STEP_TASKS_PER_NODE"));
  for (std::string entry; node && std::getline(list, entry, ',');) {
    int tasks = 0;
    int nodes = 1;
    if (std::sscanf(entry.c_str(), "%9d(x%9d)", &tasks, &nodes) < 1) break;
    if (*node < nodes) return tasks;
    *node -= nodes;
  }
  return std::nullopt;
}

std::string joined(std::initializer_list<const char*> variables) {
  std::string text;
  for (const char* variable : variables) text += text_of(variable).empty() ? "" : text_of(variable) + "/";
  return text;
}

// A requeued job keeps its number, and counts its steps from 0 again.
std::string slurm_step() {
  return text_of("SLURM_STEP_ID").empty() ? "" : joined({"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"});
}

// Of `srun -n4 --pty bash` only task 0 lives on, and what is typed there is no rank. Batch jobs and steps that are
// started from that shell inherit its variables, but only in a step is the task a child of that step's daemon.
bool is_under_slurm_shell() {
  if (text_of("SLURM_PTY_PORT").empty() || number_of("SLURM_PROCID") != 0) return false;
  const pid_t task_id = number_of("SLURM_TASK_PID").value_or(0);
  if (task_id == getpid()) return false;
  const ProcessInfo task = process_info(task_id);
  if (task.reads_terminal) return true;
  const std::vector<std::string> daemon = process_info(task.parent).command;
  if (daemon.empty()) return isatty(STDIN_FILENO) != 0;  // hidden, as from a container
  return !daemon[0].starts_with(fmt::format("slurmstepd: [{}.{}]", text_of("SLURM_JOB_ID"), text_of("SLURM_STEP_ID")));
}

// Without --rdzv-id the run's id is "none". One host's ranks still share a temporary folder of a random name.
// TORCHELASTIC_RESTART_COUNT is of no use: each host counts only the failures of its own ranks.
std::string torchrun_launch(bool is_on_one_host) {
  std::string id = text_of("TORCHELASTIC_RUN_ID") == "none" ? "" : joined({"TORCHELASTIC_RUN_ID"});
  id += slurm_step();
  if (is_on_one_host) id += std::filesystem::path(text_of("TORCHELASTIC_ERROR_FILE")).parent_path().parent_path();
  return id;
}

std::string launch_id(Family family, bool is_on_one_host) {
  if (!text_of("LATHE_LAUNCH_ID").empty()) return text_of("LATHE_LAUNCH_ID");
  if (family == Family::torchrun) return torchrun_launch(is_on_one_host);
  if (family == Family::slurm) return slurm_step();
  return joined({"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"});  // the second is a random key
}

RankIdentity read_identity(const Launcher& launcher) {
  RankIdentity identity{.launcher = name_of(launcher.family),
                        .evidence = fmt::format("{}={}", launcher.size, text_of(launcher.size)),
                        .may_have_mpi = launcher.family != Family::torchrun};
  identity.size = number_of(launcher.size).value_or(0);
  if (identity.size == 1) return identity;
  const std::optional<int> rank = number_of(launcher.rank);
  if (!rank || *rank >= identity.size) {
    reject("this process seems to be a rank of {}, but {} and {}={} do not fit; unset them to run as one process",
           identity.launcher, identity.evidence, launcher.rank, text_of(launcher.rank));
  }
  identity.rank = *rank;
  identity.local_rank = number_of(launcher.local_rank);
  identity.local_size = launcher.family == Family::slurm ? slurm_tasks_here() : number_of(launcher.local_size);
  identity.launch_id = launch_id(launcher.family, identity.local_size == identity.size);
  identity.may_repeat_id = launcher.family == Family::torchrun || !text_of("LATHE_LAUNCH_ID").empty();
  return identity;
}

}  // namespace

RankIdentity identity_from_launcher() {
  for (const Launcher& launcher : kLaunchers) {
    if (text_of(launcher.sign).empty()) continue;
    const bool may_be_sruns = launcher.family == Family::slurm || std::string_view(launcher.sign) == "PMI_SIZE";
    if (!may_be_sruns || !is_under_slurm_shell()) return read_identity(launcher);
  }
  for (const char* rank : {"PMIX_RANK", "SLURM_PROCID"}) {
    if (number_of(rank).value_or(0) == 0) continue;
    reject("this process is one of several ranks ({}={}) of an unknown launcher; use mpirun, srun or torchrun", rank,
           text_of(rank));
  }
  return {};
}

void require_single_process() {
  const RankIdentity identity = identity_from_launcher();
  if (identity.size == 1) return;
  reject("this command runs in one process, but {} started several ({}); start it without the launcher",
         identity.launcher, identity.evidence);
}

}  // namespace lathe
