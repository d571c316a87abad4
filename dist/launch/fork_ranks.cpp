#include "dist/launch/fork_ranks.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <random>
#include <system_error>

namespace lathe {
namespace {

// After one rank has failed, the others have this long to say why and to end by themselves.
constexpr unsigned kGraceSeconds = 2;

// Passes signals on until all ranks have ended, and returns the first failure's status. The signals must be blocked.
int supervise(std::map<pid_t, int> ranks, const sigset_t& signals) {
  int status = 0;
  while (!ranks.empty()) {
    if (const int number = sigwaitinfo(&signals, nullptr); number > 0 && number != SIGCHLD) {
      for (const auto& [process, rank] : ranks) kill(process, number == SIGALRM ? SIGKILL : number);
    }
    int how = 0;
    for (pid_t process = 0; (process = waitpid(-1, &how, WNOHANG)) > 0;) {
      const auto ended = ranks.extract(process);
      if (!ended || status != 0 || how == 0) continue;
      status = WIFEXITED(how) ? WEXITSTATUS(how) : 1;
      if (WIFSIGNALED(how)) {
        std::fprintf(stderr, "error: rank %d was ended by signal %d (%s)\n", ended.mapped(), WTERMSIG(how),
                     strsignal(WTERMSIG(how)));
      }
      alarm(kGraceSeconds);
    }
  }
  return status;
}

}  // namespace

RankIdentity fork_ranks(int count) {
  const pid_t parent = getpid();
  RankIdentity identity{.size = count,
                        .local_size = count,
                        .launcher = "--gpus",
                        .evidence = fmt::format("--gpus {}", count),
                        .launch_id = std::to_string(std::random_device()())};

  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGALRM, SIGINT, SIGTERM, SIGHUP, SIGUSR1}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, &before);
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, the ranks' statuses would be lost
  std::fflush(nullptr);

  std::map<pid_t, int> ranks;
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
    ranks[process] = rank;
  }
  std::_Exit(supervise(ranks, signals));
}

}  // namespace lathe
