// What the stand-in for NCCL does with a group of calls.
#pragma once

#include <nccl.h>

#include <memory>
#include <vector>

#include "tests/emulator/side_stream.h"
#include "tests/emulator/wire.h"

namespace lathe::emulator {

// This process's one communicator.
struct NcclState {
  int rank = 0;
  int size = 0;  // 0 while there is none
  bool aborted = false;
  ncclResult_t async_error = ncclSuccess;
};

NcclState& nccl_state();

struct NcclCall {
  Signature signature;
  int peer = 0;  // of a send or a receive
  const void* source = nullptr;
  size_t source_bytes = 0;
  void* destination = nullptr;
  size_t destination_bytes = 0;
};

// Takes a copy of what the calls read, and fills what they write with NaN until they land. The group starts when the
// one before it has finished, and finishes when every rank involved has started its side of each call. It ends the
// process if two sides disagree, or if its memory has been written or freed by the time it lands.
std::unique_ptr<SideWork> make_group(const std::vector<NcclCall>& calls);

// Waits briefly for a message on any wire.
void wait_for_news();

}  // namespace lathe::emulator
