#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "dist/comm/communicator.h"

namespace lathe {

struct NcclLaunch {
  int rank = 0;
  int size = 1;
  // Rank 0 passes NCCL's id to the others through files whose paths begin with this (see roll_call). All ranks must
  // see the folder, and launches that start at the same time need different prefixes.
  std::filesystem::path file_prefix;
  double timeout_s = 600;
};

// Joins the other ranks, with the GPU that this process has opened. Throws InputError if NCCL cannot be loaded, or in
// a build without CUDA. If another rank fails or stalls later, this process prints the cause and exits with status 1.
// It cannot throw, because calls to a GPU have no timeout.
std::unique_ptr<Communicator> start_nccl(const NcclLaunch& launch);

// "2.28.9", or "not found" and the fix. Needs no GPU.
std::string nccl_version();

}  // namespace lathe
