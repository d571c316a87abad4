#include "data/loader.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "data/permutation.h"
#include "runtime/base/error.h"

namespace lathe {
namespace {

using Ids = std::vector<int32_t>;

// Token i is i. Those from `broken_from` on cannot be read.
class CountingTokens final : public TokenSource {
 public:
  void read(int64_t first, std::span<int32_t> tokens) override {
    if (first + std::ssize(tokens) > broken_from) throw InputError("broken");
    std::iota(tokens.begin(), tokens.end(), first);
  }

  int64_t broken_from = INT64_MAX;
};

RandomStream key(uint64_t seed) { return {seed, Purpose::data_order}; }

std::vector<int64_t> epoch_of(const SampleOrder& order, int64_t epoch) {
  std::vector<int64_t> samples(order.samples);
  for (int64_t i = 0; i < order.samples; ++i) samples[i] = order.sample_at(epoch * order.samples + i);
  return samples;
}

TEST(Permutation, HitsEveryIndexOnceAtAnySize) {
  for (const int64_t size : {1, 2, 3, 4, 5, 16, 17, 63, 64, 65, 1000, 4097}) {
    const Permutation permutation(size, key(size));
    std::vector<int> hits(size);
    for (int64_t i = 0; i < size; ++i) ++hits.at(permutation(i));
    EXPECT_EQ(std::ranges::count(hits, 1), size);
  }
}

// Under a uniform shuffle each of the 90 ordered pairs is equally likely to come first: chi-squared has mean 89 and
// standard deviation 13.3.
TEST(Permutation, NeighboursAreIndependentAcrossKeys) {
  constexpr int kSize = 10;
  constexpr int kPerPair = 200;
  std::vector<int> counts(kSize * kSize);
  for (int seed = 0; seed < kSize * (kSize - 1) * kPerPair; ++seed) {
    const Permutation permutation(kSize, key(seed));
    ++counts[permutation(0) * kSize + permutation(1)];
  }
  double chi_squared = 0;
  for (int pair = 0; pair < kSize * kSize; ++pair) {
    if (pair / kSize != pair % kSize) chi_squared += std::pow(counts[pair] - kPerPair, 2) / kPerPair;
  }
  EXPECT_LT(chi_squared, 89 + 4 * 13.3);
}

TEST(Permutation, SpreadsTheFirstIndicesOverATrillion) {
  constexpr int64_t kSize = 1'000'000'000'000;
  const Permutation permutation(kSize, key(1));
  std::vector<int> tenths(10);
  for (int64_t i = 0; i < 10000; ++i) ++tenths.at(permutation(i) / (kSize / 10));
  for (const int count : tenths) EXPECT_NEAR(count, 1000, 4 * 30);
}

TEST(SampleOrder, EachEpochHoldsEverySampleInItsOwnOrder) {
  const SampleOrder order{.seq_len = 4, .samples = 50, .shuffle = true, .seed = 1};
  SampleOrder reseeded = order;
  reseeded.seed = 2;
  std::vector<int64_t> all(50);
  std::iota(all.begin(), all.end(), 0);
  for (const int64_t epoch : {0, 1, 1'000'000}) {
    EXPECT_TRUE(std::ranges::is_permutation(epoch_of(order, epoch), all));
    EXPECT_NE(epoch_of(order, epoch), epoch_of(order, epoch + 1));
    EXPECT_NE(epoch_of(order, epoch), epoch_of(reseeded, epoch));
  }
}

// Saved runs depend on this order, so it may never change. The values are from a separate Python implementation.
TEST(SampleOrder, IsTheSameInEveryRelease) {
  const SampleOrder order{.seq_len = 4, .samples = 10, .shuffle = true, .seed = 1};
  EXPECT_EQ(epoch_of(order, 1), (std::vector<int64_t>{2, 9, 6, 8, 5, 0, 3, 1, 7, 4}));
}

TEST(Loader, UnshuffledSamplesOverlapByOneTokenAndWrapAround) {
  ASSERT_EQ(sample_count(9, 3), 2);
  ASSERT_EQ(sample_count(10, 3), 3);
  CountingTokens source;
  Loader loader(source, {.seq_len = 3, .samples = 3}, 0, 2);
  const Batch first = loader.next();
  EXPECT_EQ(first.inputs, (Ids{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(first.targets, (Ids{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(loader.next().targets, (Ids{7, 8, 9, 1, 2, 3}));
}

TEST(Loader, OneOrderServesAnyBatchSizeAndStartingPoint) {
  CountingTokens source;
  const SampleOrder order{.seq_len = 2, .samples = 11, .shuffle = true, .seed = 3};
  const auto inputs = [&](int64_t position, int64_t batch_size) {
    Loader loader(source, order, position, batch_size);
    Ids all;
    for (; position < 24; position += batch_size) std::ranges::copy(loader.next().inputs, std::back_inserter(all));
    return all;
  };
  const Ids expected = inputs(0, 24);
  EXPECT_EQ(inputs(0, 3), expected);
  EXPECT_EQ(inputs(16, 4), Ids(expected.begin() + 32, expected.end()));
}

TEST(Loader, AFailedPrefetchSurfacesWithItsOwnBatch) {
  CountingTokens source;
  source.broken_from = 6;
  Loader loader(source, {.seq_len = 4, .samples = 3}, 0, 1);
  EXPECT_EQ(loader.next().inputs, (Ids{0, 1, 2, 3}));
  EXPECT_THROW(loader.next(), InputError);
}

TEST(SyntheticTokens, AreUniformAndAFunctionOfSeedAndPosition) {
  SyntheticTokens source(1'000'000, 5, 1);
  Ids ids(5000);
  source.read(0, ids);
  for (int32_t id = 0; id < 5; ++id) EXPECT_NEAR(std::ranges::count(ids, id), 1000, 4 * 28);
  Ids later(100);
  source.read(4900, later);
  EXPECT_EQ(later, Ids(ids.begin() + 4900, ids.end()));
  SyntheticTokens(1'000'000, 5, 2).read(4900, later);
  EXPECT_NE(later, Ids(ids.begin() + 4900, ids.end()));
}

}  // namespace
}  // namespace lathe
