#include "apps/train/signals.h"

#include <atomic>
#include <csignal>
#include <ctime>

namespace lathe {
namespace {

std::atomic<int> received{0};
std::atomic<time_t> received_at{0};

// Launchers often deliver one request twice, to the process and to its group, so a quick repeat is ignored.
void on_stop_signal(int number) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  if (received == 0) {
    received_at = now.tv_sec;
    received = number;
  } else if (number == SIGINT && now.tv_sec - received_at >= 2) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

void stop_on(int number) {
  struct sigaction action{};
  action.sa_handler = on_stop_signal;
  action.sa_flags = SA_RESTART;
  sigfillset(&action.sa_mask);
  sigaction(number, &action, nullptr);
}

}  // namespace

void catch_stop_signals() {
  stop_on(SIGINT);
  stop_on(SIGTERM);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) stop_on(SIGHUP);  // under nohup it stays ignored
}

void catch_stop_request() { stop_on(SIGUSR1); }

void survive_failed_writes() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

const char* stop_signal() {
  if (received == SIGINT) return "SIGINT";
  if (received == SIGTERM) return "SIGTERM";
  if (received == SIGHUP) return "SIGHUP";
  return received == SIGUSR1 ? "SIGUSR1" : nullptr;
}

}  // namespace lathe
