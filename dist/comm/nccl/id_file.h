#pragma once

#include <nccl.h>

#include "dist/comm/nccl_communicator.h"

namespace lathe::nccl {

// The id under which a launch's ranks meet. Rank 0 makes it and writes the file; the others wait for the file, and
// throw if it is not there in time.
ncclUniqueId share_id(const NcclLaunch& launch);

// Removes the file, on rank 0.
void withdraw_id(const NcclLaunch& launch) noexcept;

}  // namespace lathe::nccl
