// The fuzz targets for a few seconds, on the same inputs every time. scripts/fuzz.sh is the long form.
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/io/file.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/targets.h"
#include "tests/support/paths.h"

namespace lathe::fuzz {

void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

namespace {

namespace fs = std::filesystem;

class Fuzz : public testing::TestWithParam<Target> {
 protected:
  // Each input is written out as a folder, which on a disk takes ten times as long as reading it.
  static void SetUpTestSuite() {
    if (access("/dev/shm", W_OK) == 0) setenv("TMPDIR", "/dev/shm", 1);
  }
};

// Mutations of an input that is refused would not get far.
TEST_P(Fuzz, TakesItsSeeds) {
  for (const Files& seed : GetParam().seeds()) {
    const std::string refusal = refusal_of(GetParam(), pack(seed)).value_or("");
    if (refusal.find("build again") == std::string::npos) {  // with an optional library
      EXPECT_EQ(refusal, "");
    }
  }
}

TEST_P(Fuzz, TakesOrRefusesEachMutation) {
  constexpr int kMutations = 300;
  const std::vector<Files> seeds = GetParam().seeds();
  int refused = 0;
  for (int i = 0; i < kMutations; ++i) {
    const std::string input = mutate(pack(seeds[i % seeds.size()]), i);
    ASSERT_NO_THROW(refused += refusal_of(GetParam(), input).has_value()) << input;
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kMutations);
}

// They are named TARGET.WHAT.
TEST_P(Fuzz, TakesOrRefusesWhatOnceFailed) {
  for (const fs::path& path : fs::directory_iterator(source_dir() / "tests/fuzz/findings")) {
    ASSERT_EQ(std::ranges::count(targets(), path.stem().string(), &Target::name), 1) << path;
    if (path.stem() != GetParam().name) continue;
    EXPECT_NO_THROW(refusal_of(GetParam(), read_file(path, 1 << 20))) << path;
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, Fuzz, testing::ValuesIn(targets().begin(), targets().end()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lathe::fuzz
