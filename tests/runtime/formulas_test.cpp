// The reference loops against values worked out by hand. Their gradients are checked in gradients_test.cpp.
#include <gtest/gtest.h>

#include <cmath>

#include "runtime/device.h"
#include "runtime/ops/general.h"
#include "runtime/ops/layers.h"
#include "runtime/tensor_math.h"
#include "tests/support/compare.h"

namespace lathe {
namespace {

class Formula : public testing::Test {
 protected:
  static Device& device() { return open_device(DeviceKind::reference); }
  static Tensor tensor(const Shape& shape, const std::vector<float>& values) {
    return Tensor::from_floats(device(), shape, values);
  }

  std::vector<Param> params(const std::vector<Tensor>& values) {
    std::vector<Param> handles;
    handles.reserve(values.size());
    for (const Tensor& value : values) {
      handles.push_back(
          weights_.resident_block().add({.name = std::to_string(handles.size()), .shape = value.shape()}));
    }
    weights_.allocate(device());
    for (size_t i = 0; i < values.size(); ++i) copy_into(handles[i].value(), values[i]);
    return handles;
  }

 private:
  Weights weights_;
};

TEST_F(Formula, Linear) {
  const auto p = params({tensor({2, 2}, {1, 2, 3, 4}), tensor({2}, {10, 20})});
  EXPECT_EQ(linear(tensor({1, 2}, {1, -1}), p[0], p[1]).to_floats(), (std::vector<float>{9, 19}));
}

TEST_F(Formula, Norms) {
  const auto p = params({tensor({2}, {2, 3}), tensor({2}, {10, 20})});
  const Tensor x = tensor({1, 2}, {1, 7});  // mean 4, variance 9, mean square 25
  EXPECT_TRUE(is_close(norm(x, {NormKind::layer, 16, p[0], p[1]}).to_floats(), {10 - 1.2f, 20 + 1.8f}, 1e-6));
  EXPECT_TRUE(is_close(norm(x, {NormKind::rms, 75, p[0], {}}).to_floats(), {0.2f, 2.1f}, 1e-6));
}

TEST_F(Formula, Activations) {
  const float gelu = 0.5f * 1.5f * (1 + std::tanh(std::sqrt(2 / std::acos(-1.0f)) * (1.5f + 0.044715f * 3.375f)));
  EXPECT_TRUE(
      is_close(activate(tensor({3}, {1.5f, -1000, 1000}), Activation::gelu).to_floats(), {gelu, 0, 1000}, 1e-9));
  EXPECT_NEAR(activate(tensor({2}, {std::log(3.0f), 8}), Activation::swiglu).item(), 6 * std::log(3), 1e-6);
}

TEST_F(Formula, RopeTurnsEachHalfPairOfQueriesAndKeys) {
  // Position 1 with theta = 100 and D = 4: angles of 1 and 0.1.
  const HeadLayout layout{1, 1, 4};
  std::vector<float> qkv(24);
  for (const int index : {12, 17, 20}) qkv[index] = 1;
  const Tensor turned = rope(tensor({1, 2, 12}, qkv), layout, rope_table(device(), 2, 4, 100)).at(0).at(1);
  EXPECT_TRUE(is_close(turned.to_floats(),
                       {std::cos(1.0f), 0, std::sin(1.0f), 0, 0, std::cos(0.1f), 0, std::sin(0.1f), 1, 0, 0, 0}, 1e-6));
}

TEST_F(Formula, AttentionEqualsItsCompositionFromGeneralOps) {
  // Four query heads share two key heads: 0 and 1 read the first, and 2 and 3 the second.
  const HeadLayout layout{4, 2, 2};
  std::vector<float> values(3 * layout.width());
  for (size_t i = 0; i < values.size(); ++i) values[i] = 2 * std::sin(static_cast<float>(i * i));
  const Tensor qkv = tensor({3, layout.width()}, values);
  const Tensor mask = tensor({3, 3}, {0, -1e9, -1e9, 0, 0, -1e9, 0, 0, 0});
  const Tensor fused = causal_attention(qkv.reshaped({1, 3, -1}), layout).at(0);
  for (const int h : {0, 1, 2, 3}) {
    const auto head = [&](const Tensor& x, int index) { return slice(x, 1, 2 * index, 2 * index + 2); };
    const Tensor scores = matmul(head(qkv, h), transpose(head(qkv, 4 + h / 2))) * (1 / std::sqrt(2.0f));
    EXPECT_TRUE(
        is_close(head(fused, h).to_floats(), matmul(softmax(scores + mask), head(qkv, 6 + h / 2)).to_floats(), 1e-6));
  }
}

// With q = 0 all keys that a query sees weigh the same, so one-hot values show which they are.
TEST_F(Formula, AnAttentionMaskHidesTheKeysBeforeTheFirst) {
  constexpr int kTime = 6;
  std::vector<float> identity(kTime * kTime);
  for (int t = 0; t < kTime; ++t) identity[t * kTime + t] = 1;
  const Tensor zeros = Tensor::zeros(device(), {1, kTime, 1, 2});
  const auto expect_first_keys = [&](const AttentionMask& mask, const std::vector<int>& first) {
    std::vector<float> expected(kTime * kTime);
    for (int t = 0; t < kTime; ++t) {
      for (int s = first[t]; s <= t; ++s) expected[t * kTime + s] = 1 / static_cast<float>(t - first[t] + 1);
    }
    const Tensor got = causal_attention(zeros, zeros, tensor({1, kTime, 1, kTime}, identity), {.mask = mask});
    EXPECT_TRUE(is_close(got.to_floats(), expected, 1e-6)) << testing::PrintToString(first);
  };
  const Tensor starts = Tensor::from_ints(device(), {1, kTime}, std::vector<int32_t>{0, 1, 1, 1, 1, 5});
  expect_first_keys({.window = 3}, {0, 0, 0, 1, 2, 3});
  expect_first_keys({.chunk = 4}, {0, 0, 0, 0, 4, 4});
  expect_first_keys({.document_starts = starts}, {0, 1, 1, 1, 1, 5});
  expect_first_keys({2, 4, starts}, {0, 1, 1, 2, 4, 5});
  expect_first_keys({.window = int64_t{1} << 40}, {0, 0, 0, 0, 0, 0});

  const Tensor falling = Tensor::from_ints(device(), {1, kTime}, std::vector<int32_t>{0, 1, 1, 0, 4, 4});
  for (const AttentionOptions& bad : {AttentionOptions{.scale = 0},
                                      {.mask = {.window = -1}},
                                      {.mask = {.document_starts = falling}},
                                      {.mask = {.document_starts = starts.at(0)}}}) {
    EXPECT_THROW(causal_attention(zeros, zeros, zeros, bad), std::invalid_argument);
  }
}

TEST_F(Formula, HeadLossGivesPaddingNoProbability) {
  // The logits are ln 1, ln 3, and 50 for a padding row.
  const auto p = params({tensor({3, 1}, {0, std::log(3.0f), 50})});
  const Tensor targets = Tensor::from_ints(device(), {2}, std::vector<int32_t>{0, 1});
  EXPECT_NEAR(head_loss(tensor({2, 1}, {1, 1}), p[0], targets, 2).item(), (std::log(4) + std::log(4.0 / 3)) / 2, 1e-6);
}

}  // namespace
}  // namespace lathe
