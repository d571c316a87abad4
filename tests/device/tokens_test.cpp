// What is computed from token ids, and ids that are drawn from logits.
#include "runtime/ops/tokens.h"

#include <cmath>

#include "runtime/draw_targets.h"
#include "tests/support/devices.h"

namespace lathe {
namespace {

using Ints = std::vector<int32_t>;
using Tokens = DeviceTest;

TEST_P(Tokens, ADocumentStartsAtItsEndOfTextToken) {
  const Tensor tokens = Tensor::from_ints(device(), {2, 5}, Ints{1, 9, 2, 9, 9, 3, 4, 5, 9, 6});
  EXPECT_EQ(document_starts(tokens, 9).to_ints(), (Ints{0, 1, 1, 3, 4, 0, 0, 0, 3, 3}));
}

TEST_P(Tokens, LookingAheadStopsAtTheEndOfEachSequence) {
  const Tensor tokens = Tensor::from_ints(device(), {2, 3}, Ints{1, 2, 3, 4, 5, 6});
  EXPECT_EQ(look_ahead(tokens, 2, -1).to_ints(), (Ints{3, -1, -1, 6, -1, -1}));
}

// Three tokens, in different blocks, have the shares 1/4, 1/2 and 1/4. The padding's logits are far above them.
TEST_P(Tokens, ADrawPicksItsQuantileOfTheSoftmax) {
  std::vector<float> row(640, 0);
  std::fill_n(row.begin(), 600, -400);
  row[3] = row[599] = -200;
  row[300] = -200 + std::log(2.0f);
  const std::vector<float> draws{0, 0.24f, 0.26f, 0.74f, 0.76f, 0.999999f};
  std::vector<float> logits;
  for (size_t i = 0; i < draws.size(); ++i) logits.insert(logits.end(), row.begin(), row.end());
  const CrossEntropy args{.logits = Tensor::from_floats(device(), {6, 640}, logits),
                          .targets = Tensor::empty(device(), {6}, DType::i32),
                          .vocab = 600};
  draw_targets(args, Tensor::from_floats(device(), {6}, draws));
  EXPECT_EQ(args.targets.to_ints(), (Ints{3, 3, 300, 300, 599, 599}));
}

LATHE_ON_EVERY_DEVICE(Tokens);

}  // namespace
}  // namespace lathe
