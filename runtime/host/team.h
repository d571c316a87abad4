// A thread pool, whose helper threads join the caller in one job after another.
//
// The caller never waits for a helper to start, only for the started ones to finish. A waiting thread spins briefly and
// then sleeps. So a job starts at once on a quiet machine, and on a busy one a preempted thread delays little while the
// others free their cores. OpenMP's barrier can do only one of the two.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "runtime/base/function_ref.h"

namespace lathe {

// Never destroyed, since its threads do not end.
class Team {
 public:
  using Job = FunctionRef<void(int thread)>;

  // Calls job(0), and meanwhile job(i) on any helper i below `threads` that is ready. So job(0) must be able to do all
  // the work. It does so alone if the team is busy, as when a job starts another. A job must not throw.
  void run(int threads, Job job);

 private:
  // Lets threads wait until a condition on atomic variables holds.
  class Signal {
   public:
    void wait_until(FunctionRef<bool()> condition);
    void notify();

   private:
    std::atomic<int> sleepers_{0};
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  void start_helpers(int threads);
  [[noreturn]] void help(int thread);

  std::atomic<bool> is_busy_{false};
  int size_ = 1;
  std::atomic<int> wanted_{1};
  std::atomic<const Job*> job_{nullptr};  // while helpers may join it
  std::atomic<uint64_t> jobs_{0};
  alignas(64) std::atomic<int> inside_{0};  // helpers that may have seen job_
  Signal job_posted_;
  Signal helper_left_;
};

}  // namespace lathe
