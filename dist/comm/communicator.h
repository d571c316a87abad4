// How ranks talk: MPI between CPU ranks, NCCL between GPUs. Every rank makes the same calls in the same order.
// A wait that outlasts the timeout throws, naming the ranks that it was waiting for where that is known.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/tensor.h"

namespace lathe {

// Ranks first, first + stride, ... The world is divided into groups of one shape, and each rank names its own.
struct RankGroup {
  int first = 0;
  int stride = 1;
  int size = 1;

  int member(int index) const { return first + index * stride; }
};

// A contiguous tensor on the ranks' device, and the rank that it goes to, comes from, or is rooted at.
struct Message {
  int rank = 0;
  Tensor data;
};

// Messages under way. They see all device work that was issued before they started, and keep their tensors alive.
class Transfer {
 public:
  virtual ~Transfer() = default;
  // Device work issued after this sees what was received, and may overwrite what was sent. On a GPU the host does
  // not wait.
  virtual void wait() = 0;
};

class Communicator {
 public:
  virtual ~Communicator() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  void set_timeout(double seconds) { timeout_s_ = seconds; }
  double timeout_s() const { return timeout_s_; }

  // Starts sends and receives. Those between two ranks pair up in order. Either list may be empty.
  virtual std::unique_ptr<Transfer> exchange(const std::vector<Message>& sends,
                                             const std::vector<Message>& receives) = 0;

  // Starts copying each part from its root to the rest of the group. By default through exchange().
  virtual std::unique_ptr<Transfer> broadcast(const std::vector<Message>& parts, const RankGroup& group);

  // Starts summing each fp32 part over all ranks, in place at its root, in an order of the library's choosing.
  // Only if has_reduce(); otherwise callers exchange and add.
  virtual bool has_reduce() const { return false; }
  virtual std::unique_ptr<Transfer> reduce(const std::vector<Message>& parts);

  // Moves transfers along, for libraries that work only while they are being called.
  virtual void progress() {}

  // Every rank's bytes, in rank order. They are in host memory and may differ in length. Waits for all ranks.
  virtual std::vector<std::string> all_gather(const std::string& mine) = 0;

  // "Open MPI 4.1.4", "NCCL 2.28.9", or "" for a single process.
  virtual std::string library() const = 0;

  // Ends this process with `status`, and as far as the library can, the other ranks too.
  [[noreturn]] virtual void abort(int status);

 protected:
  Communicator(int rank, int size) : rank_(rank), size_(size) {}

 private:
  int rank_;
  int size_;
  double timeout_s_ = 600;
};

// A world of one.
Communicator& single_process();

}  // namespace lathe
