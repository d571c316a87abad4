#include "dist/launch/cores.h"

#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "dist/launch/process_info.h"
#include "runtime/host/control_group.h"
#include "runtime/host/parallel.h"

namespace lathe {
namespace {

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

bool has_any(std::string text, std::initializer_list<std::string_view> parts) {
  for (char& c : text) c = c == '_' ? '-' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string::npos; });
}

// Whether this mpirun option chooses cores. `--map-by node` and `--map-by slot` do so only with a count (PE=).
bool asks_for_binding(const std::string& name, const std::string& value) {
  if (has_any(name, {"map-by", "mapping-policy"})) {
    return has_any(name + value,
                   {"pe=", "pe-list", "rankfile", "hwthread", "core", "cache", "numa", "socket", "package"});
  }
  return name == "-rf" ||
         has_any(name, {"bind-to", "binding-policy", "cpu-set", "cpu-list", "cpus-per", "rankfile", "rank-file"});
}

// Open MPI 4 passes its options to the ranks as variables. Open MPI 5 does not, so this also reads mpirun's own.
bool is_binding_asked_for(const ProcessInfo& launcher) {
  std::vector<std::string> variables = launcher.environment;
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry);
  for (const std::string& text : variables) {
    if (!text.starts_with("OMPI_MCA_") && !text.starts_with("PRTE_MCA_")) continue;
    const size_t equals = text.find('=');
    if (asks_for_binding(text.substr(0, equals), text.substr(equals + 1))) return true;
  }
  const std::vector<std::string>& command = launcher.command;
  for (size_t i = 1; i + 1 < command.size(); ++i) {
    const std::string& word = command[i];
    if (word.ends_with("taskset") || word.ends_with("numactl")) return true;
    if ((word.starts_with('-') || command[i - 1].ends_with("mca")) && asks_for_binding(word, command[i + 1]))
      return true;
  }
  return false;
}

// Open MPI's process on this host, which may have started us through a script. 0 if there is none.
pid_t launching_process() {
  for (pid_t process = getppid(); process > 0;) {
    const ProcessInfo info = process_info(process);
    for (const char* name : {"mpirun", "mpiexec", "orte", "prte"}) {
      if (info.name.starts_with(name)) return process;
    }
    process = info.parent;
  }
  return 0;
}

// OpenMP may have pinned the calling thread, so the cores of its other places are added.
cpu_set_t own_cores() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> list(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, list.data());
    for (const int core : list) CPU_SET(core, &cores);
  }
  return cores;
}

// One core may have several hardware threads.
bool is_one_core(const cpu_set_t& cores) {
  std::set<std::string> siblings;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &cores)) continue;
    std::string list = std::to_string(core);
    std::ifstream("/sys/devices/system/cpu/cpu" + list + "/topology/thread_siblings_list") >> list;
    siblings.insert(list);
  }
  return siblings.size() == 1;
}

struct RankCores {
  std::array<char, 256> host{};
  cpu_set_t cores{};

  std::vector<int> core_list() const {
    std::vector<int> list;
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &cores)) list.push_back(core);
    }
    return list;
  }
};

}  // namespace

bool undo_default_binding() {
  if (!is_set("OMPI_MCA_orte_bound_at_launch") && !is_set("PRTE_LAUNCHED")) return false;
  const char* ranks_here = std::getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
  const pid_t process = launching_process();
  cpu_set_t all;
  if (ranks_here == nullptr || process == 0 || sched_getaffinity(process, sizeof(all), &all) != 0) return false;
  const cpu_set_t mine = own_cores();
  if (std::strtod(ranks_here, nullptr) * CPU_COUNT(&mine) >= CPU_COUNT(&all))
    return false;  // the binding leaves no core idle

  const ProcessInfo launcher = process_info(process);
  if (is_binding_asked_for(launcher)) return false;
  // Open MPI 5's daemon on other hosts hides the options. A binding to several cores is probably the user's choice.
  if (launcher.name == "prted" && !is_one_core(mine)) return false;
  if (sched_setaffinity(0, sizeof(all), &all) != 0) return false;
  // OpenMP counted the cores when it was loaded.
  if (!is_set("OMP_NUM_THREADS")) set_thread_count(std::min(CPU_COUNT(&all), cpu_quota().value_or(CPU_SETSIZE)));
  return true;
}

void unpin_threads() {
  if (omp_get_num_places() == 0) return;
  const cpu_set_t cores = own_cores();
  parallel_for(thread_count(), [](int64_t /*task*/, int /*thread*/) {});  // a thread is pinned when it is started
  std::error_code hidden;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", hidden)) {
    sched_setaffinity(std::stoi(thread.path().filename()), sizeof(cores), &cores);
  }
}

HostShare share_host(ProcessGroup& world) {
  RankCores mine;
  gethostname(mine.host.data(), mine.host.size() - 1);
  mine.cores = own_cores();
  const std::vector<RankCores> all = world.all_gather(mine);

  HostShare share;
  std::vector<std::vector<int>> on_host;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (all[rank].host != mine.host) continue;
    share.ranks.push_back(rank);
    on_host.push_back(all[rank].core_list());
  }
  share.cores = fair_core_count(mine.core_list(), on_host);
  share.shares_cores = share.cores < CPU_COUNT(&mine.cores);
  if (const std::optional<int> quota = cpu_quota()) {  // a container's or job's limit, which its ranks share
    share.cores = std::clamp(*quota / static_cast<int>(share.ranks.size()), 1, share.cores);
  }
  return share;
}

int fair_core_count(const std::vector<int>& mine, const std::vector<std::vector<int>>& on_host) {
  std::map<int, int> users;
  for (const std::vector<int>& cores : on_host) {
    for (const int core : cores) ++users[core];
  }
  double share = 1e-6;  // so that six thirds make two
  for (const int core : mine) share += 1.0 / users.at(core);
  return std::max(1, static_cast<int>(share));
}

}  // namespace lathe
