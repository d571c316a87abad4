// Transfers run in a stream of their own, beside the compute stream. One event holds a transfer back until the work
// before it is done, and another holds later work back until the transfer is. The host waits for neither.
#include <algorithm>
#include <cstring>
#include <exception>
#include <map>
#include <utility>

#include "dist/comm/nccl/id_file.h"
#include "dist/comm/nccl/library.h"
#include "dist/comm/nccl/watchdog.h"
#include "dist/comm/nccl_communicator.h"
#include "runtime/base/require.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/open.h"

namespace lathe::nccl {
namespace {

// NCCL cuts a larger group into several kernels, and with sends and receives can hang if ranks cut it differently.
constexpr int kMaxGroupCalls = 256;

enum class Verb : uint8_t { send, receive, broadcast, reduce, gather };

struct Call {
  Verb verb;
  Message message;
};

// Calls that start together. Every rank that takes part in a call files it under the same key.
using Groups = std::map<std::pair<int, int>, std::vector<Call>>;

ncclDataType_t nccl_type(DType type) {
  if (type == DType::f32) return ncclFloat32;
  if (type == DType::bf16) return ncclBfloat16;
  return type == DType::i32 ? ncclInt32 : ncclUint8;
}

// Urgent, so that a transfer's few blocks do not queue behind the thousands of a product.
cudaStream_t new_urgent_stream() {
  int least = 0;
  int greatest = 0;
  cuda::check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "creating a stream");
  cudaStream_t stream = nullptr;
  cuda::check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest), "creating a stream");
  return stream;
}

class StreamTransfer final : public Transfer {
 public:
  StreamTransfer(Groups groups, std::shared_ptr<Milestones> milestones)
      : groups_(std::move(groups)), milestones_(std::move(milestones)) {}
  StreamTransfer(const StreamTransfer&) = delete;
  StreamTransfer& operator=(const StreamTransfer&) = delete;

  // The allocator hands the tensors' memory straight to later work in the compute stream.
  ~StreamTransfer() override { hold_compute_stream(); }

  void wait() override {
    cuda::check(hold_compute_stream(), "waiting for a transfer");
    groups_.clear();
  }

 private:
  cudaError_t hold_compute_stream() const {
    return groups_.empty() ? cudaSuccess : cudaStreamWaitEvent(cuda::stream(), milestones_->done.get(), 0);
  }

  Groups groups_;
  std::shared_ptr<Milestones> milestones_;
};

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const NcclLaunch& launch, const ncclUniqueId& id)
      : Communicator(launch.rank, launch.size), watchdog_(launch) {
    set_timeout(launch.timeout_s);
    const Watchdog::Turn turn(watchdog_, "start-up", timeout_s());
    const ncclResult_t status = api().ncclCommInitRank(&comm_, size(), id, rank());
    withdraw_id(launch);
    if (status == ncclInvalidUsage) {
      reject("{}; check that each rank has a GPU of its own", error_text(status, "start-up"));
    }
    check(status, "start-up");
    turn.watch(comm_);
  }

  // Destroying waits for the other ranks, which after an exception here may never come.
  ~NcclCommunicator() override {
    const Watchdog::Turn turn(watchdog_, "shutting down", timeout_s());
    (std::uncaught_exceptions() > 0 ? api().ncclCommAbort : api().ncclCommDestroy)(comm_);
    turn.watch(ncclComm_t{});
  }

  // A group takes a few messages of each of a few pairs of ranks. Both ranks of a pair know a message's place in their
  // sequence and the pair's round, (a + b) mod size, in which each rank has one partner. So they agree on its group.
  std::unique_ptr<Transfer> exchange(const std::vector<Message>& sends, const std::vector<Message>& receives) override {
    const int rounds = std::min(size(), 32);
    const int per_pair = kMaxGroupCalls / (2 * rounds);
    Groups groups;
    for (const Verb verb : {Verb::send, Verb::receive}) {
      std::vector<int> places(size());
      for (const Message& message : verb == Verb::send ? sends : receives) {
        if (!has_content(message)) continue;
        const int round = (rank() + message.rank) % size();
        groups[{places[message.rank]++ / per_pair, round / rounds}].push_back({verb, message});
      }
    }
    return start("an exchange", std::move(groups));
  }

  // Within a smaller group, sends move as many bytes as a ring would, and need no second NCCL communicator.
  std::unique_ptr<Transfer> broadcast(const std::vector<Message>& parts, const RankGroup& group) override {
    if (group.size < size()) return Communicator::broadcast(parts, group);
    return start("a broadcast", collectives(Verb::broadcast, parts));
  }

  bool has_reduce() const override { return true; }

  std::unique_ptr<Transfer> reduce(const std::vector<Message>& parts) override {
    for (const Message& part : parts) {
      LATHE_REQUIRE(part.data.dtype() == DType::f32, "reduce sums fp32, not {}", describe(part.data));
    }
    return start("a reduction", collectives(Verb::reduce, parts));
  }

  // NCCL gathers equal lengths. The first round has room for a length and a short text, which is usually all.
  std::vector<std::string> all_gather(const std::string& mine) override {
    constexpr size_t kShortText = 1016;
    const uint64_t length = mine.size();
    std::string head(reinterpret_cast<const char*>(&length), sizeof length);
    std::vector<std::string> all = gather_padded(head.append(mine, 0, kShortText), sizeof length + kShortText);
    std::vector<uint64_t> lengths(size());
    for (int i = 0; i < size(); ++i) {
      std::memcpy(&lengths[i], all[i].data(), sizeof length);
      all[i].erase(0, sizeof length);
    }
    if (const uint64_t longest = std::ranges::max(lengths); longest > kShortText) all = gather_padded(mine, longest);
    for (int i = 0; i < size(); ++i) all[i].resize(lengths[i]);
    return all;
  }

  std::string library() const override { return "NCCL " + version(); }

 private:
  bool has_content(const Message& message) const {
    LATHE_REQUIRE(message.rank >= 0 && message.rank < size(), "there is no rank {} among {}", message.rank, size());
    if (!message.data || message.data.numel() == 0) return false;
    LATHE_REQUIRE(&message.data.device() == &gpu_ && message.data.is_contiguous(),
                  "a message must be contiguous and on the GPU, and {} is not", describe(message.data));
    return true;
  }

  Groups collectives(Verb verb, const std::vector<Message>& parts) const {
    Groups groups;
    int place = 0;
    for (const Message& part : parts) {
      if (has_content(part)) groups[{place++ / kMaxGroupCalls, 0}].push_back({verb, part});
    }
    return groups;
  }

  std::vector<std::string> gather_padded(std::string mine, size_t length) {
    mine.resize(length);
    const Tensor rows = Tensor::empty(gpu_, {size(), std::ssize(mine)}, DType::u8);
    gpu_.upload(rows.at(rank()).raw(), mine.data(), std::ssize(mine));
    start("an all-gather", collectives(Verb::gather, {{rank(), rows}}))->wait();
    std::string joined(rows.bytes(), '\0');
    gpu_.download(joined.data(), rows.raw(), rows.bytes());
    const Watchdog::Turn unless_aborted(watchdog_, "an all-gather", timeout_s());
    std::vector<std::string> all(size());
    for (int i = 0; i < size(); ++i) all[i] = joined.substr(i * length, length);
    return all;
  }

  std::unique_ptr<Transfer> start(const char* what, Groups groups) {
    if (groups.empty()) return std::make_unique<StreamTransfer>(Groups{}, nullptr);
    const auto milestones = std::make_shared<Milestones>(what);
    const Watchdog::Turn turn(watchdog_, what, timeout_s());
    cuda::check(cudaEventRecord(milestones->ready.get(), cuda::stream()), what);
    cuda::check(cudaStreamWaitEvent(stream_.get(), milestones->ready.get(), 0), what);
    for (const auto& [key, calls] : groups) check(enqueue(calls), what);
    cuda::check(cudaEventRecord(milestones->done.get(), stream_.get()), what);
    turn.watch(milestones);
    return std::make_unique<StreamTransfer>(std::move(groups), milestones);
  }

  // A group must be closed even if a call in it fails.
  ncclResult_t enqueue(const std::vector<Call>& calls) const {
    ncclResult_t status = api().ncclGroupStart();
    if (status != ncclSuccess) return status;
    for (const Call& call : calls) {
      if (status == ncclSuccess) status = enqueue(call.verb, call.message.data, call.message.rank);
    }
    const ncclResult_t closed = api().ncclGroupEnd();
    return status != ncclSuccess ? status : closed;
  }

  // All collectives are in place.
  ncclResult_t enqueue(Verb verb, const Tensor& x, int peer) const {
    void* data = x.raw();
    const size_t count = x.numel();
    const ncclDataType_t type = nccl_type(x.dtype());
    cudaStream_t stream = stream_.get();
    if (verb == Verb::send) return api().ncclSend(data, count, type, peer, comm_, stream);
    if (verb == Verb::receive) return api().ncclRecv(data, count, type, peer, comm_, stream);
    if (verb == Verb::broadcast) return api().ncclBroadcast(data, data, count, type, peer, comm_, stream);
    if (verb == Verb::reduce) return api().ncclReduce(data, data, count, type, ncclSum, peer, comm_, stream);
    return api().ncclAllGather(x.at(rank()).raw(), data, count / size(), type, comm_, stream);
  }

  Device& gpu_ = cuda::open_gpu();
  std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)> stream_{new_urgent_stream(), cudaStreamDestroy};
  ncclComm_t comm_ = nullptr;
  Watchdog watchdog_;
};

}  // namespace
}  // namespace lathe::nccl

namespace lathe {

std::unique_ptr<Communicator> start_nccl(const NcclLaunch& launch) {
  nccl::api();  // a rank without the library says so before it waits for anything
  return std::make_unique<nccl::NcclCommunicator>(launch, nccl::share_id(launch));
}

}  // namespace lathe
