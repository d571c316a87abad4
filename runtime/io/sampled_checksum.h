// A checksum that stands for a large file at the cost of a few reads. Runs and sweeps store such checksums, so the
// blocks must stay where they are.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "runtime/io/file.h"

namespace lathe {

inline constexpr int64_t kSampledBlockBytes = 4096;

// Adds two or more evenly spaced blocks of the file's bytes [begin, end). The first starts at `begin`, and the last
// ends at `end`.
inline void add_sampled_blocks(Checksum& checksum, const InputFile& file, int64_t begin, int64_t end, int64_t blocks) {
  std::vector<char> block(std::min(end - begin, kSampledBlockBytes));
  const int64_t bytes = std::ssize(block);
  for (int64_t i = 0; i < blocks; ++i) {
    file.read(block.data(), begin + i * (end - begin - bytes) / (blocks - 1), bytes);
    checksum.update(block.data(), bytes);
  }
}

}  // namespace lathe
