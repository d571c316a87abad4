#pragma once

#include <nccl.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "dist/comm/nccl_communicator.h"

namespace lathe::nccl {

// Where a transfer stands in the two streams.
struct Milestones {
  explicit Milestones(const char* transfer);

  using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;
  const char* what;  // "a broadcast"
  Event ready;       // the compute stream has come this far, so only other ranks can hold the transfer up
  Event done;
};

// Ends the process, with status 1 and the cause, when NCCL reports a failure or the other ranks keep this one waiting
// too long. It cannot throw instead: the program may be inside any CUDA or NCCL call, none of which has a timeout.
//
// One thread polls the libraries and reports each time that it finds nothing stuck. As it can get stuck in them itself,
// a second thread, which calls neither, keeps the time.
class Watchdog {
 public:
  explicit Watchdog(NcclLaunch launch);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  // Held around calls to NCCL, and timed. After a failure it never begins: aborted transfers leave garbage behind.
  class Turn {
   public:
    Turn(Watchdog& watchdog, const char* what, double timeout_s);
    void watch(ncclComm_t comm) const { watchdog_.comm_ = comm; }
    void watch(std::shared_ptr<Milestones> transfer) const { watchdog_.under_way_.push_back(std::move(transfer)); }

   private:
    Watchdog& watchdog_;
    std::lock_guard<std::mutex> lock_;
  };

 private:
  void poll();
  // The cause of a failure, or "".
  std::string inspect_transfers();
  void keep_time();
  // False once the watchdog is being destroyed.
  bool pause();
  void announce(const std::string& cause);

  NcclLaunch launch_;
  std::atomic<double> timeout_s_;
  std::atomic<const char*> waiting_in_ = "start-up";
  std::atomic<bool> moving_ = false;  // set by poll(), cleared by keep_time()
  std::atomic<bool> failed_ = false;
  std::once_flag announced_;

  std::mutex turn_;  // guards NCCL and the next two
  ncclComm_t comm_ = nullptr;
  std::deque<std::shared_ptr<Milestones>> under_way_;

  std::mutex stop_mutex_;
  std::condition_variable stop_signal_;
  bool stopping_ = false;
  std::thread poller_;
  std::thread timer_;
};

}  // namespace lathe::nccl
