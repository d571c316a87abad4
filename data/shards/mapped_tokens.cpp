// Reads a file's tokens during a run.
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "data/shards/token_file.h"
#include "runtime/base/integer.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

// Widens the ids, and returns the largest.
template <class Id>
uint32_t copy_ids(const std::byte* source, std::span<int32_t> tokens) {
  uint32_t largest = 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    Id id = 0;
    std::memcpy(&id, source + i * sizeof id, sizeof id);
    tokens[i] = static_cast<int32_t>(id);
    largest = std::max<uint32_t>(largest, id);
  }
  return largest;
}

uint32_t copy_ids(const std::byte* source, int64_t token_bytes, std::span<int32_t> tokens) {
  if (token_bytes == 1) return copy_ids<uint8_t>(source, tokens);
  return token_bytes == 2 ? copy_ids<uint16_t>(source, tokens) : copy_ids<uint32_t>(source, tokens);
}

std::byte* map_file(const InputFile& input, int64_t bytes) {
  void* mapping = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, input.descriptor(), 0);
  if (mapping == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "cannot map " + input.path().string());
  }
  madvise(mapping, bytes, MADV_RANDOM);  // samples are scattered, so reading ahead would waste the disk's time
  return static_cast<std::byte*>(mapping);
}

}  // namespace

MappedTokens::MappedTokens(const TokenFile& file)
    : file_(file), input_(file.path), mapping_(map_file(input_, file.bytes())) {}

MappedTokens::~MappedTokens() { munmap(mapping_, file_.bytes()); }

void MappedTokens::read(int64_t first, std::span<int32_t> tokens, int64_t vocab_size) const {
  // Touching a page past the end of a file that has shrunk would kill the process with SIGBUS.
  struct stat status{};
  if (fstat(input_.descriptor(), &status) != 0 || status.st_size != file_.bytes()) {
    reject("{} changed while it was in use: it had {} bytes and now has {}; restore it", file_.path.string(),
           file_.bytes(), status.st_size);
  }
  const int64_t begin = file_.offset + first * file_.format->token_bytes;
  const int64_t end = begin + std::ssize(tokens) * file_.format->token_bytes;
  constexpr int64_t kPages = 64 << 10;  // a multiple of any page size
  const int64_t page = begin / kPages * kPages;
  if (end - begin > kPages) madvise(mapping_ + page, end - page, MADV_WILLNEED);  // one request, not one for each page
  const uint32_t largest = copy_ids(mapping_ + begin, file_.format->token_bytes, tokens);

  // A page fault also maps neighbouring pages, up to a huge page's worth. They all stay in the system's file cache.
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t low = std::max<int64_t>(0, begin / kHugePage - 1) * kHugePage;
  const int64_t high = std::min(round_up(end, kHugePage) + kHugePage, file_.bytes());
  madvise(mapping_ + low, high - low, MADV_DONTNEED);

  if (largest < vocab_size) return;
  const auto bad = std::ranges::find_if(tokens, [&](int32_t id) { return static_cast<uint32_t>(id) >= vocab_size; });
  reject(
      "{}: token {} at position {} is outside the vocabulary of {} ids; raise model.vocab_size to the size of the "
      "tokenizer that made this file (at least {})",
      file_.path.string(), static_cast<uint32_t>(*bad), first + (bad - tokens.begin()), vocab_size,
      int64_t{largest} + 1);
}

}  // namespace lathe
