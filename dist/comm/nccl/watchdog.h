#pragma once

#include <nccl.h>

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

namespace lathe::nccl {

// The events that show how far a transfer has come.
struct TransferEvents {
  explicit TransferEvents(const char* transfer);

  using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;
  const char* what;  // "a broadcast"
  Event ready;       // the compute stream has come this far, so only other ranks can hold the transfer up
  Event done;
};

// Ends the process, with status 1 and the cause, when NCCL reports a failure or the other ranks keep this one waiting
// too long. It cannot throw instead: the program may be inside any CUDA or NCCL call, none of which has a timeout.
//
// One thread polls CUDA and NCCL for progress. It can get stuck in them itself, so a second thread keeps the time.
class Watchdog {
 public:
  Watchdog(int rank, double timeout_s);

  // Hold one around calls to NCCL, to time them. After a failure it blocks, since aborted transfers leave garbage.
  class Guard {
   public:
    Guard(Watchdog& watchdog, const char* what, double timeout_s);
    void watch(ncclComm_t comm) const { watchdog_.comm_ = comm; }
    void watch(std::shared_ptr<TransferEvents> transfer) const { watchdog_.under_way_.push_back(std::move(transfer)); }

   private:
    Watchdog& watchdog_;
    std::lock_guard<std::mutex> lock_;
  };

 private:
  void poll(const std::stop_token& stop);
  // The cause of a failure, or "".
  std::string inspect_transfers();
  void keep_time(const std::stop_token& stop);
  void announce(const std::string& cause);

  int rank_;
  std::atomic<double> timeout_s_;
  std::atomic<const char*> waiting_in_ = "start-up";
  std::atomic<bool> moving_ = false;  // set by poll(), cleared by keep_time()
  std::atomic<bool> failed_ = false;
  std::once_flag announced_;

  std::mutex mutex_;  // guards NCCL and the next two
  ncclComm_t comm_ = nullptr;
  std::deque<std::shared_ptr<TransferEvents>> under_way_;

  std::jthread poller_;  // last, so that the threads end first
  std::jthread timer_;
};

}  // namespace lathe::nccl
