// A second stream, for transfers between ranks. The compute stream runs its work at once; this one's results land as
// late as they may, when the compute stream waits for an event behind them. So a missing wait shows.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <mutex>

// NOLINTNEXTLINE(readability-identifier-naming)
struct CUevent_st {
  int64_t uploads_before = 0;
  int64_t compute_work_before = 0;
  int64_t side_work_before = 0;
  int64_t microseconds = 0;
  cudaStream_t stream = nullptr;
  bool has_timing = false;
};

namespace lathe::emulator {

class SideWork {
 public:
  virtual ~SideWork() = default;
  // Does what it can without waiting, on any thread, and returns whether it has finished.
  virtual bool advance() = 0;
  // Waits a little for the chance to advance. The stream is not locked meanwhile.
  virtual void idle() const = 0;
  // Writes the results to device memory.
  virtual void land() = 0;
};

// Guards the stream and its work, which a program may ask about from a second thread.
std::recursive_mutex& side_stream_mutex();

bool is_side_stream(cudaStream_t stream);

// Launches and uploads so far.
int64_t compute_work_issued();

// Whether the stream has been told to wait for all that the compute stream was given.
bool side_stream_follows_compute();

// Set while a library holds back work that it was given for the stream.
bool& side_work_is_held_back();

void enqueue_side_work(std::unique_ptr<SideWork> work);
cudaError_t record_in_side_stream(cudaEvent_t event);
void finish_side_work();

}  // namespace lathe::emulator
