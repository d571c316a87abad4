// Everything is point-to-point. Open MPI's non-blocking collectives make little progress unattended, and a message
// that does not come has a sender to name.
#include "dist/comm/mpi_communicator.h"

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <set>
#include <thread>

#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

constexpr int kTensorTag = 1;
constexpr int kHostTag = 2;
constexpr int64_t kLargestMessage = 1 << 30;  // MPI counts in int

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(status, text, &length);
  throw std::runtime_error(fmt::format("{} failed: {}; another rank has probably died", call, text));
}

class Requests {
 public:
  Requests(MPI_Comm comm, int tag, double timeout_s) : comm_(comm), tag_(tag), timeout_s_(timeout_s) {}

  void send(int peer, const void* data, int64_t bytes) {
    for (int64_t done = 0; done < bytes; done += kLargestMessage) {
      check(
          MPI_Isend(static_cast<const char*>(data) + done, piece(bytes - done), MPI_BYTE, peer, tag_, comm_, add(peer)),
          "MPI_Isend");
    }
  }

  void receive(int peer, void* data, int64_t bytes) {
    for (int64_t done = 0; done < bytes; done += kLargestMessage) {
      check(MPI_Irecv(static_cast<char*>(data) + done, piece(bytes - done), MPI_BYTE, peer, tag_, comm_, add(peer)),
            "MPI_Irecv");
    }
  }

  // Spins at first, yielding in case ranks share a core, and naps once the wait is long.
  void wait() {
    const auto start = std::chrono::steady_clock::now();
    while (!all_done()) {
      const double waited = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      if (waited > timeout_s_) give_up();
      if (waited > 1) std::this_thread::sleep_for(std::chrono::microseconds(200));
      std::this_thread::yield();
    }
  }

 private:
  static int piece(int64_t bytes) { return static_cast<int>(std::min(bytes, kLargestMessage)); }

  MPI_Request* add(int peer) {
    peers_.push_back(peer);
    return &requests_.emplace_back();
  }

  bool is_done(size_t index) {
    int done = 0;
    check(MPI_Test(&requests_[index], &done, MPI_STATUS_IGNORE), "MPI_Test");
    return done != 0;
  }

  bool all_done() {
    while (finished_ < requests_.size() && is_done(finished_)) ++finished_;
    return finished_ == requests_.size();
  }

  void give_up() {
    std::set<int> late;
    for (size_t i = finished_; i < requests_.size(); ++i) {
      if (!is_done(i)) late.insert(peers_[i]);
    }
    if (late.empty()) return;
    std::vector<std::string> names(late.size());
    std::transform(late.begin(), late.end(), names.begin(), [](int peer) { return std::to_string(peer); });
    throw std::runtime_error(fmt::format(
        "waited {:g} s for rank{} {}, which {} stalled or died; if a step or a save can take that long, raise "
        "dist.timeout_s",
        timeout_s_, late.size() > 1 ? "s" : "", join_words(names, "and"), late.size() > 1 ? "have" : "has"));
  }

  MPI_Comm comm_;
  int tag_;
  double timeout_s_;
  std::vector<MPI_Request> requests_;
  std::vector<int> peers_;
  size_t finished_ = 0;
};

class MpiTransfer : public Transfer {
 public:
  MpiTransfer(Requests requests, const std::vector<Message>& sends, const std::vector<Message>& receives)
      : requests_(std::move(requests)), sends_(sends), receives_(receives) {
    for (const Message& message : receives) requests_.receive(message.rank, message.data.raw(), message.data.bytes());
    for (const Message& message : sends) requests_.send(message.rank, message.data.raw(), message.data.bytes());
  }

  void wait() override { requests_.wait(); }

 private:
  Requests requests_;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
};

int ask(int (*query)(MPI_Comm, int*), MPI_Comm comm) {
  int answer = 0;
  check(query(comm, &answer), "asking MPI for the rank");
  return answer;
}

class MpiCommunicator : public Communicator {
 public:
  explicit MpiCommunicator(MPI_Comm comm)
      : Communicator(ask(MPI_Comm_rank, comm), ask(MPI_Comm_size, comm)), comm_(comm) {
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  }
  ~MpiCommunicator() override { comm_ == MPI_COMM_WORLD ? MPI_Finalize() : MPI_Comm_free(&comm_); }
  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;

  std::unique_ptr<Transfer> exchange(const std::vector<Message>& sends, const std::vector<Message>& receives) override {
    return std::make_unique<MpiTransfer>(Requests(comm_, kTensorTag, timeout_s()), sends, receives);
  }

  // Any call turns MPI's engine, for all messages.
  void progress() override {
    int waiting = 0;
    check(MPI_Iprobe(MPI_ANY_SOURCE, kHostTag, comm_, &waiting, MPI_STATUS_IGNORE), "MPI_Iprobe");
  }

  std::vector<std::string> all_gather(const std::string& mine) override {
    std::vector<int64_t> lengths(size(), std::ssize(mine));
    Requests requests(comm_, kHostTag, timeout_s());
    for_each_peer([&](int peer) {
      requests.receive(peer, &lengths[peer], sizeof(int64_t));
      requests.send(peer, &lengths[rank()], sizeof(int64_t));
    });
    requests.wait();

    std::vector<std::string> all(size());
    all[rank()] = mine;
    for_each_peer([&](int peer) {
      all[peer].resize(lengths[peer]);
      requests.receive(peer, all[peer].data(), lengths[peer]);
      requests.send(peer, mine.data(), std::ssize(mine));
    });
    requests.wait();
    return all;
  }

  std::string library() const override {
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
    int length = 0;
    MPI_Get_library_version(text, &length);
    std::string name = text;  // "Open MPI v4.1.4, package: ..."
    name = name.substr(0, name.find_first_of(",\n"));
    if (const size_t v = name.find(" v"); v != std::string::npos) name.erase(v + 1, 1);
    return name;
  }

  [[noreturn]] void abort(int status) override {
    std::fflush(nullptr);
    MPI_Abort(MPI_COMM_WORLD, status);
    Communicator::abort(status);
  }

 private:
  // Each rank starts with its neighbour, so that they do not all call on rank 0 first.
  template <class Visit>
  void for_each_peer(const Visit& visit) const {
    for (int distance = 1; distance < size(); ++distance) visit((rank() + distance) % size());
  }

  MPI_Comm comm_;
};

}  // namespace

std::unique_ptr<Communicator> start_mpi() {
  int provided = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided), "MPI_Init_thread");
  return std::make_unique<MpiCommunicator>(MPI_COMM_WORLD);
}

std::unique_ptr<Communicator> first_mpi_ranks(int size) {
  const int rank = ask(MPI_Comm_rank, MPI_COMM_WORLD);
  MPI_Comm comm = MPI_COMM_NULL;
  check(MPI_Comm_split(MPI_COMM_WORLD, rank < size ? 0 : MPI_UNDEFINED, rank, &comm), "MPI_Comm_split");
  return rank < size ? std::make_unique<MpiCommunicator>(comm) : nullptr;
}

}  // namespace lathe
