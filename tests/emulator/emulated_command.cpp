// With this file, the lathe command runs on an emulated sm_90 that has all libraries. LATHE_FASTEST_ALGORITHM says
// which of cuBLASLt's algorithms is timed fastest.
#include <cstdlib>

#include "tests/emulator/gpu.h"
#include "tests/emulator/planted.h"

namespace lathe::emulator {
namespace {

[[maybe_unused]] const bool kIsSetUp = [] {
  planted() = {.cudnn = Cudnn::working, .cutlass = Cutlass::working};
  settings().architecture = 90;
  if (const char* fastest = std::getenv("LATHE_FASTEST_ALGORITHM")) settings().fastest_algorithm = std::atoi(fastest);
  return true;
}();

}  // namespace
}  // namespace lathe::emulator
