// How the stand-in for NCCL reaches another rank's process: through a socket pair that the test has made.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

namespace lathe::emulator {

enum class Verb : int32_t { send, receive, join, broadcast, reduce, all_gather };

// What two ranks must agree on about a call.
struct Signature {
  Verb verb = Verb::join;
  int32_t type = 0;
  int64_t root = 0;
  uint64_t count = 0;

  bool operator==(const Signature&) const = default;
};

// A message that one rank has reached a call, with the data that the other rank needs.
struct Notice {
  Signature call;
  std::string data;
};

class Wire {
 public:
  explicit Wire(int socket) : socket_(socket) {}

  void post(const Signature& call, const std::string& data);
  // Writes and reads what it can without waiting.
  void pump();
  bool is_flushed() const { return outgoing_.empty(); }
  bool is_closed() const { return closed_; }
  int socket() const { return socket_; }

  // What has arrived, in order: sends, receives and collectives each have a queue.
  std::deque<Notice>& arrived(Verb verb);

 private:
  int socket_;
  bool closed_ = false;
  std::string outgoing_;
  std::string incoming_;
  std::array<std::deque<Notice>, 3> arrived_;
};

// This process's wires, by rank. The one to itself has the socket -1.
std::vector<Wire>& wires();

}  // namespace lathe::emulator
