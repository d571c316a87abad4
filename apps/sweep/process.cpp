#include "apps/sweep/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <sstream>
#include <system_error>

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

// Between fork and exec only async-signal-safe calls are allowed.
[[noreturn]] void become(char* const* command, char* const* environment, int log, pid_t parent) {
  constexpr int kCannotRun = 127;  // as in a shell
  setpgid(0, 0);
  for (const int number : {SIGTERM, SIGUSR1, SIGPIPE, SIGXFSZ}) std::signal(number, SIG_DFL);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != parent) _exit(kCannotRun);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(log, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  execve(command[0], command, environment);
  _exit(kCannotRun);
}

[[noreturn]] void outlive(pid_t parent, const char* file) {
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

ChildProcess::ChildProcess(const std::vector<std::string>& command,
                           const std::map<std::string, std::string>& environment, const fs::path& log) {
  const std::vector<std::string> variables = environment_with(environment);
  const std::vector<char*> command_pointers = pointers_to(command);
  const std::vector<char*> variable_pointers = pointers_to(variables);
  const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (output < 0) throw std::system_error(errno, std::generic_category(), "cannot write " + log.string());

  const pid_t parent = getpid();
  id_ = fork();
  if (id_ == 0) become(command_pointers.data(), variable_pointers.data(), output, parent);
  const int cause = errno;
  close(output);
  if (id_ < 0) throw std::system_error(cause, std::generic_category(), "cannot start " + command[0]);
  setpgid(id_, id_);  // here too, so that the group exists before it is signalled
}

ChildProcess::~ChildProcess() {
  if (id_ == 0) return;
  request_stop(SIGUSR1);
  waitpid(id_, nullptr, 0);
}

void ChildProcess::request_stop(int signal) {
  if (id_ != 0 && !is_stopping_) kill(-id_, signal);
  is_stopping_ = true;
}

std::optional<ProcessEnd> ChildProcess::poll() {
  int status = 0;
  rusage usage{};
  const pid_t ended = id_ != 0 ? wait4(id_, &status, WNOHANG, &usage) : 0;
  if (ended == 0) return std::nullopt;
  id_ = 0;
  if (ended < 0) throw std::system_error(errno, std::generic_category(), "cannot wait for a trial");
  return ProcessEnd{WIFEXITED(status) ? WEXITSTATUS(status) : 0, WIFSIGNALED(status) ? WTERMSIG(status) : 0,
                    age_.seconds(), seconds_in(usage.ru_utime) + seconds_in(usage.ru_stime)};
}

DeathNotice::DeathNotice(const fs::path& file) {
  const pid_t parent = getpid();
  id_ = fork();
  if (id_ == 0) outlive(parent, file.c_str());
  if (id_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
}

DeathNotice::~DeathNotice() {
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

std::optional<fs::path> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return is_program(name) ? std::optional<fs::path>(name) : std::nullopt;
  const char* variable = std::getenv("PATH");
  std::istringstream folders(variable != nullptr ? variable : "/usr/bin:/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (fs::path path = fs::path(folder) / name; is_program(path)) return path;
  }
  return std::nullopt;
}

}  // namespace lathe
