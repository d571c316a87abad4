// A checksum of a few chunks of a large file. Runs and sweeps store such checksums, so the positions of the chunks
// must never change.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "runtime/io/file.h"

namespace lathe {

inline constexpr int64_t kSampledChunkBytes = 4096;

// Adds two or more evenly spaced chunks of the file's bytes [begin, end). The first starts at `begin`, and the last
// ends at `end`.
inline void add_sampled_chunks(Checksum& checksum, const InputFile& file, int64_t begin, int64_t end, int64_t chunks) {
  std::vector<char> chunk(std::min(end - begin, kSampledChunkBytes));
  const int64_t bytes = std::ssize(chunk);
  for (int64_t i = 0; i < chunks; ++i) {
    file.read(chunk.data(), begin + i * (end - begin - bytes) / (chunks - 1), bytes);
    checksum.update(chunk.data(), bytes);
  }
}

}  // namespace lathe
