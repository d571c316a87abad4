#include "dist/launch/fork_ranks.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <system_error>

namespace lathe {
namespace {

// After one rank has failed, the others have this long to say why and to end by themselves.
constexpr unsigned kGraceSeconds = 2;

class Supervisor {
 public:
  void add(pid_t process, int rank) { ranks_[process] = rank; }

  // The signals must be blocked.
  int wait_for_ranks(const sigset_t& signals) {
    while (!ranks_.empty()) {
      const int number = sigwaitinfo(&signals, nullptr);
      if (number == SIGCHLD) {
        collect_ended();
      } else if (number > 0) {
        for (const auto& [process, rank] : ranks_) kill(process, number == SIGALRM ? SIGKILL : number);
      }
    }
    return status_;
  }

 private:
  void collect_ended() {
    int how = 0;
    for (pid_t process = 0; (process = waitpid(-1, &how, WNOHANG)) > 0;) {
      const auto ended = ranks_.extract(process);
      if (!ended || status_ != 0 || how == 0) continue;
      status_ = WIFEXITED(how) ? WEXITSTATUS(how) : 1;
      if (WIFSIGNALED(how)) {
        std::fprintf(stderr, "error: rank %d was ended by signal %d (%s)\n", ended.mapped(), WTERMSIG(how),
                     strsignal(WTERMSIG(how)));
      }
      alarm(kGraceSeconds);
    }
  }

  std::map<pid_t, int> ranks_;
  int status_ = 0;
};

}  // namespace

RankIdentity fork_ranks(int count) {
  const pid_t parent = getpid();
  RankIdentity identity{
      .size = count,
      .local_size = count,
      .launcher = "--gpus",
      .evidence = fmt::format("--gpus {}", count),
      .launch_id = fmt::format("{}/{}", parent, std::chrono::system_clock::now().time_since_epoch().count())};

  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGALRM, SIGINT, SIGTERM, SIGHUP, SIGUSR1}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, &before);
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, the ranks' statuses would be lost
  std::fflush(nullptr);

  Supervisor supervisor;
  for (int rank = 0; rank < count; ++rank) {
    const pid_t process = fork();
    if (process < 0) throw std::system_error(errno, std::generic_category(), fmt::format("cannot start rank {}", rank));
    if (process == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);  // no rank outlives the launcher
      if (getppid() != parent) std::_Exit(1);
      sigprocmask(SIG_SETMASK, &before, nullptr);
      identity.rank = rank;
      identity.local_rank = rank;
      return identity;
    }
    supervisor.add(process, rank);
  }
  std::_Exit(supervisor.wait_for_ranks(signals));
}

}  // namespace lathe
