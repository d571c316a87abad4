#include "runtime/host/blas_memory.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <vector>

#include "runtime/error.h"

// The library's pool. A buffer that is freed stays mapped, for the next thread.
extern "C" void* blas_memory_alloc(int unused);
extern "C" void blas_memory_free(void* buffer);

namespace lathe {
namespace {

constexpr size_t kBufferBytes = 129 << 20;

bool is_limited() {
  rlimit space{};
  rlimit data{};
  getrlimit(RLIMIT_AS, &space);
  getrlimit(RLIMIT_DATA, &data);
  return space.rlim_cur != RLIM_INFINITY || data.rlim_cur != RLIM_INFINITY;
}

bool has_room_for_a_buffer() {
  void* room = mmap(nullptr, kBufferBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return room != MAP_FAILED && munmap(room, kBufferBytes) == 0;
}

}  // namespace

void reserve_blas_memory(int64_t threads) {
  static const bool limited = is_limited();
  static int64_t reserved = 0;
  if (!limited || threads <= reserved) return;
  std::vector<void*> buffers;
  while (std::ssize(buffers) < threads && (std::ssize(buffers) < reserved || has_room_for_a_buffer())) {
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

void restart_without_blas_threads(char** argv) {
  constexpr const char* kVariable = "OPENBLAS_NUM_THREADS";
  const char* threads = std::getenv(kVariable);
  if (!is_limited() || (threads != nullptr && std::string_view(threads) == "1")) return;
  setenv(kVariable, "1", 1);
  execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), argv);
}

}  // namespace lathe
