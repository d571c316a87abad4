#include "tests/emulator/threads.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "tests/emulator/branch_streams.h"
#include "tests/emulator/fiber.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/planted.h"

namespace lathe::emulator {
namespace {

constexpr int kMaxBlockThreads = 1024;
constexpr size_t kDefaultSharedBytes = 48 << 10;

enum class State : uint8_t { at_warp_operation, at_barrier, done };

struct Thread {
  uint3 index{};
  int lane = 0;
  State state = State::done;
  Fiber* fiber = nullptr;  // only while it runs, so a kernel without barriers needs a single one
  WarpOperation operation = nullptr;
  void* operand = nullptr;
  uint32_t barrier_line = 0;
  std::vector<AsyncCopy> copies;
};

struct Scheduler {
  Thread threads[kMaxBlockThreads];
  std::vector<Fiber*> idle_fibers;
  std::map<const void*, size_t> allowed_shared_bytes;
  const FunctionRef<void()>* kernel = nullptr;
  Thread* current = nullptr;
  std::vector<char> shared;
};

Scheduler& scheduler = *new Scheduler;  // never destroyed, like its fibers

void run_current_thread() {
  (*scheduler.kernel)();
  if (!scheduler.current->copies.empty()) fault("a thread ended with an asynchronous copy under way");
  scheduler.current->state = State::done;
}

void resume(Thread& thread) {
  if (thread.fiber == nullptr) {
    if (scheduler.idle_fibers.empty()) scheduler.idle_fibers.push_back(new Fiber(run_current_thread));
    thread.fiber = scheduler.idle_fibers.back();
    scheduler.idle_fibers.pop_back();
  }
  scheduler.current = &thread;
  threadIdx = thread.index;
  thread.fiber->resume();
  if (thread.state == State::done) scheduler.idle_fibers.push_back(std::exchange(thread.fiber, nullptr));
}

// Which of `count` runs at this turn.
size_t in_order(size_t turn, size_t count, bool reversed) { return reversed ? count - 1 - turn : turn; }

// Runs a warp until each lane has ended or waits at a barrier.
void run_warp(std::span<Thread> lanes, bool reversed) {
  for (;;) {
    size_t waiting = 0;
    for (size_t turn = 0; turn < lanes.size(); ++turn) {
      Thread& lane = lanes[in_order(turn, lanes.size(), reversed)];
      resume(lane);
      waiting += lane.state == State::at_warp_operation ? 1 : 0;
    }
    if (waiting == 0) return;
    if (waiting != kLanes) fault("only part of a warp came to a warp operation");
    void* operands[kLanes];
    for (const Thread& lane : lanes) {
      if (lane.operation != lanes[0].operation) fault("the lanes of a warp came to different warp operations");
      operands[lane.lane] = lane.operand;
    }
    lanes[0].operation(operands);
  }
}

void run_block(std::span<Thread> threads, bool reversed) {
  std::ranges::fill(scheduler.shared, -1);  // NaN
  const size_t warps = (threads.size() + kLanes - 1) / kLanes;
  do {
    for (size_t turn = 0; turn < warps; ++turn) {
      const size_t first = in_order(turn, warps, reversed) * kLanes;
      run_warp(threads.subspan(first, std::min<size_t>(kLanes, threads.size() - first)), reversed);
    }
    const Thread& first = threads[0];
    for (const Thread& thread : threads) {
      if (thread.state != first.state ||
          (first.state == State::at_barrier && thread.barrier_line != first.barrier_line)) {
        fault("only part of a thread block came to a barrier");
      }
    }
  } while (threads[0].state == State::at_barrier);
}

uint64_t volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

uint3 coordinates(uint64_t index, dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

// The hardware limit that this launch breaks, or nullptr.
const char* broken_limit(const void* kernel, const cudaLaunchConfig_t& config) {
  const dim3 grid = config.gridDim;
  const auto asked = scheduler.allowed_shared_bytes.find(kernel);
  const size_t allowed = asked == scheduler.allowed_shared_bytes.end() ? kDefaultSharedBytes : asked->second;
  if (!is_own_stream(config.stream)) return "launch: wrong stream";
  if (volume(grid) == 0 || volume(config.blockDim) == 0) return "launch: an empty grid or thread block";
  if (grid.x > 0x7fffffff || grid.y > 0xffff || grid.z > 0xffff) return "launch: the grid is too large";
  if (volume(config.blockDim) > kMaxBlockThreads || config.blockDim.z > 64)
    return "launch: the thread block is too large";
  if (config.dynamicSmemBytes > allowed) return "launch: more shared memory than the kernel has asked for";
  return nullptr;
}

void wait_in(State state) {
  scheduler.current->state = state;
  scheduler.current->fiber->suspend();
}

}  // namespace

cudaError_t run_grid(const void* kernel, const cudaLaunchConfig_t& config, FunctionRef<void()> thread) {
  if (const char* limit = broken_limit(kernel, config)) return refuse(cudaErrorInvalidConfiguration, limit);
  if (volume(config.blockDim) == planted().skipped_block_threads) return cudaSuccess;
  require_branches_joined();
  const DeviceAccess access;
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  scheduler.kernel = &thread;
  scheduler.shared = std::vector<char>(config.dynamicSmemBytes);  // a new allocation of the exact size
  const std::span<Thread> threads(scheduler.threads, volume(blockDim));
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i].index = coordinates(i, blockDim);
    threads[i].lane = static_cast<int>(i % kLanes);
  }
  const auto is_reversed = [](uint64_t turn) {
    return settings().order == Order::alternating ? turn % 2 == 1 : settings().order == Order::reversed;
  };
  const uint64_t launch = counters().launches++;
  for (uint64_t turn = 0; turn < volume(gridDim); ++turn) {
    blockIdx = coordinates(in_order(turn, volume(gridDim), is_reversed(launch)), gridDim);
    run_block(threads, is_reversed(launch + turn));
  }
  return cudaSuccess;
}

int current_lane() { return scheduler.current->lane; }

void* dynamic_shared_memory() { return scheduler.shared.data(); }

bool is_dynamic_shared_memory(const void* address, int64_t bytes) {
  const auto* first = static_cast<const char*>(address);
  return first >= scheduler.shared.data() && first + bytes <= scheduler.shared.data() + scheduler.shared.size();
}

void block_barrier(uint32_t line) {
  scheduler.current->barrier_line = line;
  wait_in(State::at_barrier);
}

void join_warp(WarpOperation operation, void* operand) {
  scheduler.current->operation = operation;
  scheduler.current->operand = operand;
  wait_in(State::at_warp_operation);
}

std::vector<AsyncCopy>& async_copies() { return scheduler.current->copies; }

}  // namespace lathe::emulator

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  using namespace lathe::emulator;
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > kMaxSharedBytes) {
    return refuse(cudaErrorInvalidValue, "more shared memory than the card has");
  }
  scheduler.allowed_shared_bytes[kernel] = value;
  return cudaSuccess;
}
