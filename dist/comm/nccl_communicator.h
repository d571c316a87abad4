#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "dist/comm/communicator.h"

namespace lathe {

struct NcclLaunch {
  int rank = 0;
  int size = 1;
  // Rank 0 passes NCCL's id to the others through this file, in a folder that exists and that all ranks see. Its name
  // is particular to the launch. It is removed once all have joined.
  std::filesystem::path id_file;
  double timeout_s = 600;
};

// Joins the other ranks, with the GPU that this process has opened. Throws InputError if NCCL cannot be loaded, or in
// a build without CUDA. A GPU's calls have no timeout, so when a peer fails or stalls from here on, nothing is thrown:
// the process prints the cause and ends with status 1.
std::unique_ptr<Communicator> start_nccl(const NcclLaunch& launch);

// "2.28.9", or "not found" and the fix. Needs no GPU.
std::string nccl_version();

}  // namespace lathe
