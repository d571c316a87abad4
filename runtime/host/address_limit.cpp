#include "runtime/host/address_limit.h"

#include <fmt/core.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <vector>

#include "runtime/base/error.h"

// OpenBLAS's pool. A buffer that is freed stays mapped, for the next thread.
extern "C" void* blas_memory_alloc(int unused);
extern "C" void blas_memory_free(void* buffer);

namespace lathe {
namespace {

constexpr size_t kBufferBytes = 129 << 20;

bool is_limited() {
  static const bool limited = [] {
    rlimit space{};
    rlimit data{};
    getrlimit(RLIMIT_AS, &space);
    getrlimit(RLIMIT_DATA, &data);
    return space.rlim_cur != RLIM_INFINITY || data.rlim_cur != RLIM_INFINITY;
  }();
  return limited;
}

bool has_room_for(size_t bytes) {
  void* room = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return room != MAP_FAILED && munmap(room, bytes) == 0;
}

}  // namespace

void reserve_blas_memory(int64_t threads) {
  static int64_t reserved = 0;
  if (!is_limited() || threads <= reserved) return;
  std::vector<void*> buffers;
  while (std::ssize(buffers) < threads && (std::ssize(buffers) < reserved || has_room_for(kBufferBytes))) {
    buffers.push_back(blas_memory_alloc(0));
  }
  for (void* buffer : buffers) blas_memory_free(buffer);
  reserved = std::ssize(buffers);
  if (reserved == threads) return;
  throw OutOfMemory(fmt::format(
      "OpenBLAS needs 128 MiB of address space for each of {} threads, and the memory limit leaves room for {}; raise "
      "`ulimit -v` and `ulimit -d`, or lower train.threads",
      threads, reserved));
}

void require_room_for_onednn(int64_t threads) {
  const int64_t mebibytes = 16 * (threads + 1);  // a thread may first need its stack
  if (!is_limited() || has_room_for(mebibytes << 20)) return;
  throw OutOfMemory(fmt::format(
      "the memory limit leaves oneDNN less than {} MiB of address space; raise `ulimit -v` and `ulimit -d`, or lower "
      "train.threads",
      mebibytes));
}

void fit_to_address_limit(char** argv) {
  if (!is_limited()) return;
  mallopt(M_ARENA_MAX, 1);
  constexpr const char* kVariable = "OPENBLAS_NUM_THREADS";
  const char* threads = std::getenv(kVariable);
  if (threads != nullptr && std::string_view(threads) == "1") return;
  setenv(kVariable, "1", 1);
  execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), argv);
}

}  // namespace lathe
