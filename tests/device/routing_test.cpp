// Choosing and sorting, against the standard library's sorts.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/ops/experts.h"
#include "tests/support/devices.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

using Ints = std::vector<int32_t>;

template <class Less>
Ints stable_order(int64_t count, Less less) {
  Ints order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), less);
  return order;
}

class ExpertChoice : public DeviceTest {
 protected:
  static Ints choose(const std::vector<float>& scores, const std::vector<float>& bias, int64_t top_k) {
    const int64_t experts = std::ssize(scores);
    return choose_experts(Tensor::from_floats(device(), {1, 1, experts}, scores),
                          bias.empty() ? Tensor() : Tensor::from_floats(device(), {experts}, bias), top_k)
        .experts.to_ints();
  }
};

TEST_P(ExpertChoice, TiesGoToTheLowerIndex) {
  EXPECT_EQ(choose({1, 3, 3, 1, 3}, {}, 4), (Ints{1, 2, 4, 0}));
  EXPECT_EQ(choose({0, 0, 0}, {}, 3), (Ints{0, 1, 2}));
}

TEST_P(ExpertChoice, TheBiasSwaysIt) { EXPECT_EQ(choose({0.5f, 0.25f, 0.125f}, {-1, 0, 0.25f}, 2), (Ints{2, 1})); }

// The first group has the best expert, but the worst sum of two. Its experts must lose even to merits below 0.
TEST_P(ExpertChoice, KeepsToTheGroupsWithTheBestTwoExperts) {
  const Tensor scores = Tensor::from_floats(device(), {1, 1, 9}, std::vector<float>{9, 0, 0, 5, 1, 5, 4, 7, 2});
  const Tensor bias = Tensor::from_floats(device(), {9}, std::vector<float>(9, -20));
  EXPECT_EQ(choose_experts(scores, bias, 3, {3, 1}).experts.to_ints(), (Ints{7, 6, 8}));
  EXPECT_EQ(choose_experts(scores, bias, 3, {3, 2}).experts.to_ints(), (Ints{7, 3, 5}));
  EXPECT_EQ(choose_experts(Tensor::zeros(device(), {1, 1, 9}), {}, 4, {3, 2}).experts.to_ints(), (Ints{0, 1, 2, 3}));
}

TEST_P(ExpertChoice, StaysInRangeWhateverTheScores) {
  EXPECT_EQ(choose({1, NAN, -INFINITY, NAN, INFINITY}, {}, 5), (Ints{1, 3, 4, 0, 2}));
}

TEST_P(ExpertChoice, RowsAreSortedByExpertAndThenByToken) {
  constexpr int64_t kBatch = 3, kTime = 131, kExperts = 11, kTopK = 3;  // a sequence is a chunk and a half
  const Tensor scores = random_tensor(device(), {kBatch, kTime, kExperts}, 1);
  const Routes routes = choose_experts(scores, {}, kTopK);

  const std::vector<float> values = scores.to_floats();
  Ints experts;
  std::vector<float> counts(kBatch * kExperts);
  Ints offsets(kExperts + 1);
  for (int64_t token = 0; token < kBatch * kTime; ++token) {
    const float* own = &values[token * kExperts];
    const Ints ranked = stable_order(kExperts, [&](int32_t a, int32_t b) { return own[a] > own[b]; });
    for (const int32_t expert : std::span(ranked).first(kTopK)) {
      experts.push_back(expert);
      ++counts[token / kTime * kExperts + expert];
      ++offsets[expert + 1];
    }
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  const Ints sorted = stable_order(std::ssize(experts), [&](int32_t a, int32_t b) { return experts[a] < experts[b]; });
  Ints places(sorted.size());
  Ints tokens;
  for (int32_t row = 0; row < std::ssize(sorted); ++row) {
    places[sorted[row]] = row;
    tokens.push_back(sorted[row] / kTopK);
  }

  EXPECT_EQ(routes.experts.to_ints(), experts);
  EXPECT_EQ(routes.counts.to_floats(), counts);
  EXPECT_EQ(routes.offsets.to_ints(), offsets);
  EXPECT_EQ(routes.places.to_ints(), places);
  EXPECT_EQ(routes.tokens.to_ints(), tokens);
}

LATHE_ON_EVERY_DEVICE(ExpertChoice);

}  // namespace
}  // namespace lathe
