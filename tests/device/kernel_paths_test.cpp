// Shapes and addresses that reach the less travelled paths of the CUDA kernels.
#include <cmath>

#include "runtime/tensor_math.h"
#include "tests/device/attention_case.h"
#include "tests/support/compare.h"
#include "tests/support/devices.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

class KernelPaths : public DeviceTest {
 protected:
  static void expect_all_match(const std::function<std::vector<Tensor>(Device&)>& compute, double tolerance) {
    const std::vector<Tensor> got = compute(device());
    const std::vector<Tensor> expected = compute(reference());
    for (size_t i = 0; i < got.size(); ++i) {
      EXPECT_TRUE(is_close(got[i].to_floats(), expected[i].to_floats(), tolerance)) << "result " << i;
    }
  }

  // A copy that starts `offset` elements into its allocation.
  static Tensor shifted(const Tensor& x, int64_t offset) {
    const Tensor memory = Tensor::empty(x.device(), {x.numel() + offset}, x.dtype());
    Tensor copy = memory.sliced(0, offset, memory.numel()).reshaped(x.shape());
    copy_into(copy, x);
    return copy;
  }
};

TEST_P(KernelPaths, EmbeddingGradientsOfSkewedTokensAreExact) {
  // Small whole numbers add up exactly in any order. Every second token is 0, and most others are rare.
  constexpr int64_t kTokens = 8192 + 300;
  constexpr int64_t kVocab = 1000;
  constexpr int64_t kWidth = 8;
  std::vector<int32_t> ids(kTokens);
  std::vector<float> dy(kTokens * kWidth);
  std::vector<float> expected(kVocab * kWidth, 1);
  for (int64_t i = 0; i < kTokens; ++i) {
    ids[i] = static_cast<int32_t>(i % 2 == 0 ? 0 : (kVocab - 1) / (1 + i * 7919 % 997) + i % 5 * 100) % kVocab;
    for (int64_t c = 0; c < kWidth; ++c) {
      expected[ids[i] * kWidth + c] += dy[i * kWidth + c] = static_cast<float>(1 + (i + 3 * c) % 11);
    }
  }
  const Tensor dtable = Tensor::empty(device(), {kVocab, kWidth});
  fill(dtable, 1);
  device().embedding_backward(dtable, Tensor::from_floats(device(), {kTokens, kWidth}, dy, DType::bf16),
                              Tensor::from_ints(device(), {kTokens}, ids));
  EXPECT_EQ(dtable.to_floats(), expected);
}

TEST_P(KernelPaths, AttentionOverSeveralTilesWithSharpScoresOrOddAddresses) {
  struct Size {
    int64_t time;
    HeadLayout layout;
    int64_t offset;
  };
  for (const Size& size : {Size{260, {2, 1, 32}, 0},
                           {130, {1, 1, 96}, 0},
                           {129, {1, 1, 128}, 0},
                           {1, {1, 1, 64}, 0},
                           {9, {2, 1, 64}, 1}}) {
    SCOPED_TRACE(size.time);
    const HeadLayout& layout = size.layout;
    expect_all_match(
        [&](Device& on) {
          const Tensor qkv = shifted(random_tensor(on, {1, size.time, layout.width()}, 1, DType::bf16, 2), size.offset);
          const Tensor dout = random_tensor(on, {1, size.time, layout.key_offset()}, 2, DType::bf16);
          const Tensor dqkv = empty_like(qkv);
          const AttentionArgs args = packed_attention_args(qkv, layout);
          on.attention_forward(args);
          on.attention_backward(args, packed_attention_gradients(dqkv, layout, dout));
          return std::vector{args.out, args.lse, dqkv};
        },
        8e-3);
  }
}

// The masks' edges fall inside tiles and on their borders, and some rows see nothing of a tile that others see.
TEST_P(KernelPaths, AttentionWithEachMaskAndHeadSizeGivesItsLargestLogits) {
  for (const AttentionCase& test : {AttentionCase{.time = 261, .layout = {2, 1, 32}, .window = 65},
                                    {.time = 200, .layout = {1, 1, 32}, .window = 2},
                                    {.time = 200, .layout = {1, 1, 32}, .chunk = 64},
                                    {.time = 150, .layout = {2, 2, 32}, .chunk = 50, .batch = 2},
                                    {.time = 203, .layout = {1, 1, 64}, .document = 45, .batch = 2},
                                    {.time = 131, .layout = {1, 1, 96}, .chunk = 70},
                                    {.time = 141, .layout = {1, 1, 128}, .window = 30, .chunk = 90, .document = 47},
                                    {.time = 70, .layout = {2, 2, 192, 128}, .batch = 2},
                                    {.time = 135, .layout = {2, 1, 192, 128}, .document = 66},
                                    {.time = 70, .layout = {2, 2, 256}},
                                    {.time = 135, .layout = {2, 1, 256}, .window = 33},
                                    {.time = 41, .layout = {2, 1, 12, 20}, .window = 35, .type = DType::f32}}) {
    test.expect_matches(device(), reference());
  }
}

TEST_P(KernelPaths, NormGradientsOverManyRowsAtAnyAddress) {
  for (const int64_t offset : {0, 1}) {
    expect_all_match(
        [&](Device& on) {
          const Tensor x = random_tensor(on, {600, 1, 8}, 1);
          const Tensor dy = random_tensor(on, x.shape(), 2);
          const Tensor y = empty_like(x);
          const Tensor stats = Tensor::empty(on, {600, 2});
          const Tensor weight = shifted(random_tensor(on, {8}, 3), offset);
          const Tensor dweight = shifted(random_tensor(on, {8}, 4), 1 - offset);
          on.norm_forward({.kind = NormKind::layer, .eps = 1e-5f, .y = y, .stats = stats, .x = x, .weight = weight});
          on.norm_backward({.kind = NormKind::layer,
                            .dx = dy,
                            .dweight = {dweight, true},
                            .dy = dy,
                            .x = x,
                            .stats = stats,
                            .weight = weight});
          return std::vector{y, dy, dweight};
        },
        1e-5);
  }
}

// A GPU takes these in one pass once there are enough to fill it: whole rows, and heads inside a projection.
TEST_P(KernelPaths, NormGradientsOverEnoughRowsToFillAGpu) {
  const int64_t tokens = emulated() || GetParam() != DeviceKind::cuda ? 401 : 20011;
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const Shape& heads : {Shape{1, 776}, Shape{3, 24}}) {
      expect_all_match(
          [&](Device& on) {
            const auto rows = [&](uint64_t seed) {
              return random_tensor(on, {tokens, heads[0] + 1, heads[1]}, seed, type).sliced(1, 0, heads[0]);
            };
            const bool is_layer = heads[0] == 1;
            NormBackward args{.kind = is_layer ? NormKind::layer : NormKind::rms,
                              .dy = rows(2),
                              .x = rows(3),
                              .stats = Tensor::empty(on, {tokens * heads[0], 2}),
                              .weight = random_tensor(on, {heads[1]}, 4, type)};
            args.dweight.tensor = random_tensor(on, {heads[1]}, 1);
            args.dweight.accumulate = true;
            if (is_layer) args.dsum = rows(5);
            if (is_layer) args.dbias.tensor = Tensor::empty(on, {heads[1]});
            args.dx = is_layer ? args.dsum : args.dy;
            on.norm_forward({args.kind, 1e-5f, 0, rows(6), {}, args.stats, args.x, {}, args.weight});
            on.norm_backward(args);
            return std::vector{cloned(args.dx), args.dweight.tensor, is_layer ? args.dbias.tensor : args.stats};
          },
          type == DType::f32 ? 1e-5 : 4e-3);
    }
  }
}

TEST_P(KernelPaths, CrossEntropyOfWideRowsIgnoresPaddingAndSurvivesLargeLogits) {
  expect_all_match(
      [](Device& on) {
        const Tensor logits = random_tensor(on, {2, 50304}, 1, DType::f32, 30);
        fill(logits.sliced(1, 50257, 50304), NAN);
        const Tensor losses = Tensor::empty(on, {2});
        on.cross_entropy({losses, {}, logits, Tensor::from_ints(on, {2}, std::vector<int32_t>{0, 50256}), 50257, 0.5f});
        return std::vector{losses, logits};
      },
      1e-5);
}

TEST_P(KernelPaths, AReductionsBitsDependOnNeitherAddressNorBatch) {
  for (const Shape& shape : {Shape{3, 9001, 1}, Shape{3, 600, 8}}) {
    const Tensor x = random_tensor(device(), shape, 1);
    const std::vector<float> in_batch = reduced(x, Reduction::sum, 1).at(2).to_floats();
    for (const int64_t offset : {0, 1}) {
      EXPECT_TRUE(same_bits(reduced(shifted(x.at(2), offset), Reduction::sum, 0).to_floats(), in_batch));
    }
  }
}

TEST_P(KernelPaths, ColumnsLongEnoughForThreeRounds) {
  const Tensor x = Tensor::empty(device(), {66000, 2});
  fill(x, -2);
  EXPECT_EQ(reduced(x, Reduction::sum_squares, 0).to_floats(), std::vector<float>(2, 4 * 66000));
}

TEST_P(KernelPaths, MatmulOfAVeryLongBatchWithOneSharedFactor) {
  constexpr int64_t kBatch = 65536 + 4;
  const Tensor x = arange(device(), kBatch).reshaped({kBatch, 1, 1});
  const Tensor two = Tensor::from_floats(device(), {1, 1, 1}, std::vector<float>{2});
  std::vector<float> expected(kBatch);
  for (int64_t i = 0; i < kBatch; ++i) expected[i] = static_cast<float>(3 * i);
  EXPECT_TRUE(same_bits(product(x, two.expanded(x.shape()), {.beta = 1, .addend = x}).to_floats(), expected));
}

TEST_P(KernelPaths, SymmetricPanelsOfABatchAccumulateInPlace) {
  expect_all_match(
      [](Device& on) {
        const Tensor x = random_tensor(on, {2, 520, 2}, 1);
        const Tensor gram = product(x, x.transposed());
        matmul_into(gram, x, x.transposed(), {.alpha = 3, .beta = 0.5f, .symmetric = true});
        return std::vector{gram};
      },
      1e-5);
}

LATHE_ON_EVERY_DEVICE(KernelPaths);

}  // namespace
}  // namespace lathe
