#include "apps/sweep/trial_process.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>
#include <thread>
#include <utility>

#include "apps/sweep/outcome.h"
#include "apps/train/run_folder.h"
#include "apps/train/stop_file.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/io/confine.h"
#include "runtime/io/file_lock.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> environment_with(const std::map<std::string, std::string>& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!changes.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : changes) entries.emplace_back(name).append("=").append(value);
  return entries;
}

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = const_cast<char*>(words[i].c_str());
  return pointers;
}

pid_t checked_fork() {
  const pid_t id = fork();
  if (id < 0) throw std::system_error(errno, std::generic_category(), "cannot start a trial");
  return id;
}

// Between fork and exec only async-signal-safe calls are allowed.
[[noreturn]] void exec_child(char* const* command, char* const* environment, const char* log, pid_t parent) {
  constexpr int kCannotRun = 127;  // as in a shell
  setpgid(0, 0);
  for (const int number : {SIGTERM, SIGUSR1, SIGPIPE, SIGXFSZ}) std::signal(number, SIG_DFL);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != parent) _exit(kCannotRun);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  if (dup2(open(log, O_WRONLY | O_APPEND | O_CLOEXEC), STDOUT_FILENO) < 0) _exit(kCannotRun);
  dup2(STDOUT_FILENO, STDERR_FILENO);
  execve(command[0], command, environment);
  _exit(kCannotRun);
}

[[noreturn]] void create_when_parent_dies(pid_t parent, const char* file) {
  setpgid(0, 0);
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  prctl(PR_SET_PDEATHSIG, SIGHUP);
  while (getppid() == parent) sigwaitinfo(&all, nullptr);
  _exit(open(file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666) < 0 ? 1 : 0);
}

double seconds_in(const timeval& time) {
  return static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_usec);
}

bool is_program(const fs::path& path) {
  std::error_code unreachable;
  return fs::is_regular_file(path, unreachable) && access(path.c_str(), X_OK) == 0;
}

}  // namespace

std::optional<fs::path> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return is_program(name) ? std::optional<fs::path>(name) : std::nullopt;
  const char* variable = std::getenv("PATH");
  std::istringstream folders(variable != nullptr ? variable : "/usr/bin:/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (fs::path path = fs::path(folder) / name; is_program(path)) return path;
  }
  return std::nullopt;
}

bool is_training(const fs::path& folder) {
  constexpr const char* kHeld = "another process trains here";
  const fs::path path = folder / "lathe.lock";
  if (std::error_code unreachable; !fs::exists(path, unreachable)) return false;
  try {
    const FileLock lock(path, {.setting = "out", .if_held = kHeld, .patience = std::chrono::seconds(0)});
    return false;
  } catch (const InputError& error) {
    return std::string_view(error.what()).find(kHeld) != std::string_view::npos;
  }
}

TrialProcess::TrialProcess(const std::vector<std::string>& command, const Worker& worker, fs::path folder,
                           bool is_launched)
    : folder_(std::move(folder)) {
  fs::remove(folder_ / kStopFile);  // an earlier stop may have left one
  const std::vector<std::string> variables = environment_with(worker.environment);
  const std::vector<char*> command_pointers = pointers_to(command);
  const std::vector<char*> variable_pointers = pointers_to(variables);
  const fs::path stop_file = folder_ / kStopFile;
  const fs::path log = folder_ / kTrialLog;
  remove_link(log);
  if (!(std::ofstream(log, std::ios::app) << fmt::format("{}{}\n", kLoggedCommand, fmt::join(command, " ")))) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + log.string());
  }

  const pid_t parent = getpid();
  if (is_launched) {
    watcher_ = checked_fork();
    if (watcher_ == 0) create_when_parent_dies(parent, stop_file.c_str());
  }
  child_ = checked_fork();
  if (child_ == 0) exec_child(command_pointers.data(), variable_pointers.data(), log.c_str(), parent);
  setpgid(child_, child_);  // here too, so that the group exists before it is signalled
}

TrialProcess::~TrialProcess() {
  try {
    while (!poll(true)) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  } catch (const std::exception& error) {
    warn(error.what());
  }
  if (watcher_ == 0) return;
  kill(watcher_, SIGKILL);
  waitpid(watcher_, nullptr, 0);
}

void TrialProcess::reap() {
  int status = 0;
  rusage usage{};
  const pid_t ended = wait4(child_, &status, WNOHANG, &usage);
  if (ended < 0) throw std::system_error(errno, std::generic_category(), "cannot wait for a trial");
  if (ended == 0) return;
  end_ = {WIFEXITED(status) ? WEXITSTATUS(status) : 0, WIFSIGNALED(status) ? WTERMSIG(status) : 0, age_.seconds(),
          seconds_in(usage.ru_utime) + seconds_in(usage.ru_stime)};
}

void TrialProcess::signal_once(int signal) {
  if (!end_ && !std::exchange(has_signalled_, true)) kill(-child_, signal);
}

std::optional<ProcessEnd> TrialProcess::poll(bool stop) {
  if (!end_) reap();
  if (!end_ && !stop) return std::nullopt;
  if (watcher_ == 0) {
    signal_once(SIGUSR1);
    return end_;
  }
  const bool has_trainer = is_training(folder_);
  if (end_ && !has_trainer) return end_;
  if (!has_stop_file_) {
    remove_link(folder_ / kStopFile);
    has_stop_file_ = std::ofstream(folder_ / kStopFile).is_open();
  }
  if (has_trainer && has_stop_file_) return std::nullopt;

  // Every launcher ends its ranks on SIGTERM, but some kill them at once, so send it only if they have nothing to save.
  // The status file decides that, since another host's lock may not be visible here.
  signal_once(RunFolder(folder_).has_status(RunStatus::running) ? SIGUSR1 : SIGTERM);
  return std::nullopt;
}

}  // namespace lathe
