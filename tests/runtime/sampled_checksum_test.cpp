#include "runtime/io/sampled_checksum.h"

#include <gtest/gtest.h>

#include "tests/support/temp_dir.h"

namespace lathe {
namespace {

// Stored runs and sweeps are recognized by these checksums, so other places would orphan them.
TEST(SampledChecksum, TakesItsChunksFromFixedPlaces) {
  std::string text;
  for (int i = 0; text.size() < 12'000; ++i) text += std::to_string(i);
  const TempDir dir;
  const InputFile file(dir.write("file", text));
  const auto expect_chunks = [&](int64_t begin, int64_t end, const std::vector<int64_t>& starts, int64_t bytes) {
    Checksum sampled;
    add_sampled_chunks(sampled, file, begin, end, std::ssize(starts));
    Checksum expected;
    for (const int64_t start : starts) expected.update(&text[start], bytes);
    EXPECT_EQ(sampled.hex(), expected.hex());
  };
  expect_chunks(100, 10'000, {100, 2034, 3969, 5904}, 4096);  // 5804 / 3 apart, rounded down
  expect_chunks(100, 150, {100, 100}, 50);
}

}  // namespace
}  // namespace lathe
