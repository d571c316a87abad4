#include "runtime/host/host_device.h"

#include <cblas.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

#include "runtime/host/control_group.h"
#include "runtime/host/for_each.h"

namespace lathe {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;

void* allocate_host(int64_t bytes) {
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : 256, bytes) != 0) return nullptr;
  // Huge pages save TLB misses in matmuls. We ask only for whole ones, so that the tail wastes no memory.
  if (huge) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return memory;
}

// Reads the number of KiB that follows `label` in a text file, and returns it in bytes.
std::optional<int64_t> read_bytes(const char* path, const char* label) {
  std::ifstream file(path);
  for (std::string word; file >> word && word != label;) {
  }
  int64_t number = 0;
  return file >> number ? std::optional(1024 * number) : std::nullopt;
}

int64_t own_bytes(const char* label) { return read_bytes("/proc/self/status", label).value_or(0); }

}  // namespace

HostDevice::HostDevice(DeviceKind kind)
    : Device(kind, {"host", allocate_host, [](void* memory, int64_t /*bytes*/) { std::free(memory); }}) {
  openblas_set_num_threads(1);  // its own threading would change the bits
}

std::vector<Library> HostDevice::libraries() const {
  const std::string build = openblas_get_config();  // "OpenBLAS 0.3.21 DYNAMIC_ARCH ..."
  const size_t start = build.find(' ') + 1;
  return {{"OpenBLAS", build.substr(start, build.find(' ', start) - start)}};
}

int64_t HostDevice::available_bytes() const {
  const int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  int64_t available = read_bytes("/proc/meminfo", "MemAvailable:").value_or(physical);
  if (const auto limit = memory_limit_bytes()) available = std::min(available, *limit - own_bytes("RssAnon:"));
  for (const auto& [resource, used] : {std::pair{RLIMIT_AS, "VmSize:"}, {RLIMIT_DATA, "VmData:"}}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
      available = std::min(available, static_cast<int64_t>(limit.rlim_cur) - own_bytes(used));
    }
  }
  return std::max<int64_t>(0, available);
}

void HostDevice::upload(void* destination, const void* host_source, int64_t bytes) {
  std::memcpy(destination, host_source, bytes);
}

void HostDevice::download(void* host_destination, const void* source, int64_t bytes) {
  std::memcpy(host_destination, source, bytes);
}

void HostDevice::zero(void* destination, int64_t bytes) {
  constexpr int64_t kWord = 16;  // about the bytes that other passes move for an element
  auto* const first = static_cast<std::byte*>(destination);
  std::memset(first + bytes / kWord * kWord, 0, bytes % kWord);
  for_each_run(1, bytes / kWord, [&](int64_t /*row*/, int64_t word, int64_t count) {
    std::memset(first + word * kWord, 0, count * kWord);
  });
}

}  // namespace lathe
