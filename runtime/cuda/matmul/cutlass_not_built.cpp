// CUTLASS's entry points in a CUDA build without it.
#include "runtime/base/error.h"
#include "runtime/cuda/matmul/cutlass.h"

namespace lathe::cuda {
namespace {

[[noreturn]] void not_built() { throw InputError("this build lacks CUTLASS; run scripts/setup.sh and build again"); }

}  // namespace

std::string cutlass_version() { not_built(); }
void run_cutlass(const GroupedProblems& /*problems*/) { not_built(); }

}  // namespace lathe::cuda
