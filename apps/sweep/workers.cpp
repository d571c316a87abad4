#include "apps/sweep/workers.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "runtime/base/require.h"
#include "runtime/cuda/open.h"
#include "runtime/host/parallel.h"

namespace lathe {
namespace {

constexpr const char* kVisibleGpus = "CUDA_VISIBLE_DEVICES";

// A scheduler assigns a job's GPUs through the same variable, so this takes the names from there.
std::vector<std::string> visible_gpus() {
  const char* variable = std::getenv(kVisibleGpus);
  std::istringstream names(variable != nullptr ? variable : "");
  std::vector<std::string> gpus(cuda::gpu_count());
  for (size_t i = 0; i < gpus.size(); ++i) {
    if (!std::getline(names, gpus[i], ',')) gpus[i] = std::to_string(i);
  }
  return gpus;
}

// "0,1" and "2,3" for four GPUs in pairs. Empty if the sweep assigns no GPUs.
std::vector<std::string> gpu_groups(const Placement& placement, const Hardware& hardware) {
  const bool is_launched = !placement.launcher.empty();
  if (!is_launched && !placement.gpus.empty() && hardware.gpus.empty()) {
    reject("sweep.gpus is given, but the trials would use no GPU; check `device` and `lathe doctor`, or remove it");
  }
  const std::vector<std::string>& gpus = is_launched || !placement.gpus.empty() ? placement.gpus : hardware.gpus;
  const int64_t each = placement.gpus_per_trial;
  if (std::ssize(gpus) % each != 0 || (gpus.empty() && each > 1)) {
    reject("sweep.gpus_per_trial = {} does not divide {} GPUs among trials; change it, or list the GPUs in sweep.gpus",
           each, gpus.size());
  }
  std::vector<std::string> groups;
  for (auto first = gpus.begin(); first != gpus.end(); first += each) {
    groups.push_back(fmt::format("{}", fmt::join(first, first + each, ",")));
  }
  return groups;
}

}  // namespace

std::vector<Worker> make_workers(const Placement& placement, const Hardware& hardware, int64_t threads_per_trial,
                                 int64_t trials) {
  const bool is_launched = !placement.launcher.empty();
  const std::vector<std::string> groups = gpu_groups(placement, hardware);
  int64_t jobs = std::ssize(groups);
  if (groups.empty() && !is_launched) jobs = std::min(hardware.cores / threads_per_trial, trials);
  jobs = placement.jobs.value_or(std::max<int64_t>(jobs, 1));

  std::vector<Worker> workers(jobs);
  for (size_t i = 0; i < workers.size(); ++i) {
    Worker& worker = workers[i];
    if (!groups.empty()) worker.gpus = worker.environment[kVisibleGpus] = groups[i % groups.size()];
    if (is_launched) continue;  // the launcher places the ranks
    const int64_t ranks = placement.gpus_per_trial;
    worker.environment["OMP_NUM_THREADS"] = std::to_string(std::max<int64_t>(1, hardware.cores / (jobs * ranks)));
    if (jobs > 1) worker.environment["OMP_PROC_BIND"] = "false";  // each would pin its threads to the same first cores
    if (ranks > 1) worker.arguments = {"--gpus", std::to_string(ranks)};
  }
  return workers;
}

std::vector<Worker> make_workers(const SweepConfig& config, int64_t trials) {
  int64_t threads = 1;
  bool may_use_gpu = false;
  for (const Arm& arm : config.arms) {
    const RunConfig run = arm.config_at(arm.space.start, arm.budgets.back());
    threads = std::max(threads, run.train.threads.value_or(1));
    may_use_gpu |= run.device.value_or(DeviceKind::cuda) == DeviceKind::cuda;
  }
  Hardware hardware{thread_count(), {}};
  if (may_use_gpu && config.placement.launcher.empty()) hardware.gpus = visible_gpus();
  return make_workers(config.placement, hardware, threads, trials);
}

std::string describe(const std::vector<Worker>& workers, const Placement& placement) {
  std::string text = fmt::format("{} at a time", workers.size());
  if (!workers[0].gpus.empty()) {
    text += fmt::format(", on {} GPU{} each", placement.gpus_per_trial, placement.gpus_per_trial > 1 ? "s" : "");
  }
  if (!placement.launcher.empty()) text += fmt::format(", through {}", fmt::join(placement.launcher, " "));
  return text;
}

}  // namespace lathe
