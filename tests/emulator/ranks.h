// Several emulated GPUs, each in a process of its own, joined by the stand-in for NCCL.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "dist/comm/nccl_communicator.h"

namespace lathe::emulator {

struct Ending {
  int status = 0;      // as a shell gives it: 128 + the signal for a process that was killed
  std::string output;  // stdout and stderr
};

// The status of a rank whose body let an exception out. The message is in its output.
inline constexpr int kThrew = 4;

// Forks `size` ranks, which have selected their GPUs, and waits for them. A failed expectation in the body makes its
// status nonzero. A rank that has stopped itself is killed once the others have ended, and any after two minutes.
std::vector<Ending> run_ranks(int size, const std::function<void(NcclLaunch)>& body);

// The same, for ranks that join each other and must all succeed.
void expect_on_ranks(int size, const std::function<void(Communicator&)>& body);

}  // namespace lathe::emulator
