#include "tests/apps/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>
#include <stdexcept>
#include <string_view>

#include "runtime/io/file.h"

namespace lathe {
namespace {

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// The first definition of a name wins; the others go, since a shell would take the last. The tests themselves may have
// been started by a cluster's launcher.
Words environment_with(Words variables) {
  variables.emplace_back("TERM=xterm");
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const bool is_launchers = variable.starts_with("SLURM_") || variable.starts_with("OMPI_") ||
                              variable.starts_with("PMI") || variable.starts_with("WORLD_SIZE=");
    if (!is_launchers) variables.emplace_back(variable);
  }
  std::set<std::string> names;
  Words distinct;
  for (const std::string& variable : variables) {
    if (names.insert(variable.substr(0, variable.find('='))).second) distinct.push_back(variable);
  }
  return distinct;
}

}  // namespace

Process::Process(const std::filesystem::path& folder, Words arguments, const Launch& launch) {
  arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe").parent_path() / launch.program);
  arguments.insert(arguments.begin(), launch.launcher.begin(), launch.launcher.end());
  Words environment = environment_with(launch.environment);
  const std::vector<char*> argv = pointers_to(arguments);
  const std::vector<char*> envp = pointers_to(environment);
  const std::filesystem::path out = capture_.write("out", "");
  const std::filesystem::path err = capture_.write("err", "");

  id_ = fork();
  if (id_ < 0) throw std::runtime_error("cannot fork");
  if (id_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(launch.stdout_to.value_or(open(out.c_str(), O_WRONLY | O_CLOEXEC)), STDOUT_FILENO);
  dup2(open(err.c_str(), O_WRONLY | O_CLOEXEC), STDERR_FILENO);
  const rlimit file_size{static_cast<rlim_t>(launch.max_file_bytes), static_cast<rlim_t>(launch.max_file_bytes)};
  if (launch.max_file_bytes > 0) setrlimit(RLIMIT_FSIZE, &file_size);
  if (chdir(folder.c_str()) == 0) execvpe(argv[0], argv.data(), envp.data());
  _exit(127);
}

Process::~Process() {
  if (status_) return;
  kill(id_, SIGKILL);
  has_ended(0);
}

bool Process::has_ended(int wait_flags) {
  int status = 0;
  if (!status_ && waitpid(id_, &status, wait_flags) == id_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }
  return status_.has_value();
}

bool Process::wait_until(const std::function<bool()>& condition) {
  while (!has_ended(WNOHANG)) {
    if (condition()) return true;
    usleep(1000);
  }
  return false;
}

Outcome Process::wait() {
  has_ended(0);
  return {status_.value(), read_file(capture_ / "out", 1 << 26), read_file(capture_ / "err", 1 << 26)};
}

Outcome Process::stop(int signal) {
  if (!status_) kill(id_, signal);
  return wait();
}

}  // namespace lathe
