#include "runtime/host/team.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <chrono>
#include <system_error>
#include <thread>
#include <vector>

namespace lathe {
namespace {

// How long a thread spins before it sleeps. This is longer than most gaps between two kernels, and much shorter than a
// time slice of the operating system.
constexpr std::chrono::microseconds kSpin{100};

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

// With OMP_PROC_BIND, OpenMP binds the first thread to one place (a set of cores), and new threads would inherit that.
// We spread them over all places instead.
void bind_to_place(std::thread& helper, int thread, int team_size) {
  if (omp_get_proc_bind() == omp_proc_bind_false || omp_get_num_places() == 0) return;
  const int place = thread * omp_get_num_places() / team_size;
  std::vector<int> cores(omp_get_place_num_procs(place));
  omp_get_place_proc_ids(place, cores.data());
  cpu_set_t set{};
  for (const int core : cores) CPU_SET(core, &set);
  pthread_setaffinity_np(helper.native_handle(), sizeof set, &set);
}

}  // namespace

void Team::Signal::wait_until(FunctionRef<bool()> condition) {
  if (condition()) return;
  for (const auto end = std::chrono::steady_clock::now() + kSpin; std::chrono::steady_clock::now() < end; relax()) {
    if (condition()) return;
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, condition);
  --sleepers_;
}

void Team::Signal::notify() {
  if (sleepers_ == 0) return;
  {
    const std::scoped_lock lock(mutex_);  // now each waiter is asleep, or has yet to test its condition
  }
  changed_.notify_all();
}

// A limit on threads or memory may leave us fewer helpers than we asked for. The results are the same.
void Team::start_helpers(int threads) {
  try {
    for (; size_ < threads; ++size_) {
      std::thread helper(&Team::help, this, size_);
      bind_to_place(helper, size_, threads);
      helper.detach();
    }
  } catch (const std::system_error&) {
    size_ = threads;
  }
}

void Team::help(int thread) {
  for (uint64_t seen = 0;;) {
    job_posted_.wait_until([&] { return jobs_ != seen && thread < wanted_; });
    seen = jobs_;
    ++inside_;
    if (const Job* job = job_; job != nullptr && thread < wanted_) (*job)(thread);
    if (--inside_ == 0) helper_left_.notify();
  }
}

void Team::run(int threads, Job job) {
  if (threads == 1 || is_busy_.exchange(true)) return job(0);
  start_helpers(threads);
  wanted_ = threads;
  job_ = &job;
  ++jobs_;
  job_posted_.notify();
  job(0);
  job_ = nullptr;
  helper_left_.wait_until([&] { return inside_ == 0; });
  is_busy_ = false;
}

}  // namespace lathe
