#include "runtime/host/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <vector>

#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/host/control_group.h"
#include "runtime/host/task_timer.h"
#include "runtime/host/team.h"

namespace lathe {
namespace {

int default_thread_count() {
  const int cores = omp_get_max_threads();
  return std::getenv("OMP_NUM_THREADS") != nullptr ? cores : std::min(cores, cpu_quota().value_or(cores));
}

int& threads() {
  static int count = default_thread_count();
  return count;
}

// A forked child does not inherit the helper threads, so it starts a new team.
Team& team() {
  static Team* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Team; });
    return new Team;
  }();
  return *current;
}

}  // namespace

int thread_count() { return threads(); }

void set_thread_count(int count) {
  LATHE_REQUIRE(count >= 1, "the thread count must be at least 1, not {}", count);
  threads() = count;
}

int64_t task_elements(int64_t elements) {
  constexpr int64_t kTasksEach = 8;
  constexpr int64_t kLeast = 4096;  // hides the cost of taking a task
  constexpr int64_t kWorthAThread = 16384;
  if (elements <= kWorthAThread) return kWorthAThread;
  return std::min(kWorthAThread, round_up(ceil_div(elements, kTasksEach * thread_count()), kLeast));
}

// Each thread starts on its own share of the tasks, and then steals from the others. So in consecutive kernels a core
// tends to get the same rows, which are still in its caches.
void parallel_for(int64_t tasks, FunctionRef<void(int64_t task, int thread)> body) {
  struct alignas(64) Share {
    std::atomic<int64_t> taken{0};
  };
  TaskTimer* const timer = TaskTimer::active();
  const int size = tasks > 1 && timer == nullptr ? thread_count() : 1;
  std::vector<Share> shares(size);
  std::atomic<bool> has_failed{false};
  std::exception_ptr failure;
  team().run(size, [&](int thread) {
    const int library_threads = omp_get_max_threads();
    omp_set_num_threads(1);  // so that libraries called from this thread start no threads
    try {
      if (timer != nullptr) timer->run(tasks, body);
      for (int i = 0; timer == nullptr && i < size; ++i) {
        const int owner = (thread + i) % size;
        const int64_t first = tasks * owner / size;
        const int64_t count = tasks * (owner + 1) / size - first;
        std::atomic<int64_t>& taken = shares[owner].taken;
        for (int64_t next = 0; taken.load(std::memory_order_relaxed) < count && (next = taken++) < count;)
          body(first + next, thread);
      }
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
    omp_set_num_threads(library_threads);
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace lathe
