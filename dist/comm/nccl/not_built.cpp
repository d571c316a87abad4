// NCCL's entry points in a build without CUDA, or without NCCL's header.
#include "dist/comm/nccl_communicator.h"
#include "runtime/base/error.h"

namespace lathe {

std::unique_ptr<Communicator> start_nccl(const NcclLaunch& /*launch*/) {
  throw InputError(
      "several GPUs need NCCL, and this build has none; install the CUDA toolkit and NCCL with its header, nccl.h, "
      "then configure again (-DNCCL_ROOT=<folder> if it is not found)");
}

std::string nccl_version() { return "not found: this build lacks nccl.h; install NCCL and build again"; }

}  // namespace lathe
