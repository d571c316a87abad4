// Which kernels get attention with a mask or two head sizes, and how much work they do for it.
#include "tests/device/attention_case.h"
#include "tests/emulator/fast_path_test.h"

namespace lathe::emulator {
namespace {

class MaskedAttention : public FastPathTest {
 protected:
  // Checks the results, which also runs the self-tests, and then counts.
  int64_t count_of(int64_t Counters::* counter, const AttentionCase& test) {
    test.expect_matches(gpu, open_device(DeviceKind::reference));
    return count(counter, [&] { test.run(gpu); });
  }

  void install(Cudnn cudnn) {
    planted().cudnn = cudnn;
    reopen();
  }
};

TEST_F(MaskedAttention, EveryHeadSizeOfOursPassesItsSelfTestAndUsesTheTensorCores) {
  for (const HeadLayout& layout : {HeadLayout{1, 1, 96}, {1, 1, 128}, {1, 1, 192, 128}, {1, 1, 256}}) {
    EXPECT_GT(count_of(&Counters::mma_instructions, {.time = 9, .layout = layout, .window = 4}), 0);
    if (layout.head_dim > 128) {
      EXPECT_GT(count_of(&Counters::mma_instructions, {9, layout}), 0);
    }
  }
  EXPECT_EQ(count_of(&Counters::mma_instructions, {9, {1, 1, 64, 32}}), 0);
  EXPECT_TRUE(warnings.empty());
}

TEST_F(MaskedAttention, ChunksAndDocumentsCostWhatTheyWouldAsSeparateSequences) {
  constexpr HeadLayout kLayout{1, 1, 32};
  for (const auto counter : {&Counters::mma_instructions, &Counters::async_copies}) {
    const int64_t one = count_of(counter, {128, kLayout});
    EXPECT_EQ(count_of(counter, {.time = 384, .layout = kLayout, .chunk = 128}), 3 * one);
    EXPECT_EQ(count_of(counter, {.time = 384, .layout = kLayout, .document = 128}), 3 * one);
  }
  // Two chunks share a thread block here, so each warp must skip the other chunk's part.
  EXPECT_EQ(count_of(&Counters::mma_instructions, {.time = 128, .layout = kLayout, .chunk = 64}),
            2 * count_of(&Counters::mma_instructions, {64, kLayout}));
  EXPECT_EQ(count_of(&Counters::mma_instructions, {.time = 64, .layout = {1, 1, 256}, .chunk = 32}),
            2 * count_of(&Counters::mma_instructions, {32, {1, 1, 256}}));
}

TEST_F(MaskedAttention, AWindowsCostIsLinearInTheLength) {
  for (const auto counter : {&Counters::mma_instructions, &Counters::async_copies}) {
    const auto cost = [&](int64_t time) {
      return count_of(counter, {.time = time, .layout = {1, 1, 32}, .window = 40});
    };
    const int64_t middle = cost(256);
    EXPECT_EQ(cost(384) - middle, middle - cost(128));
  }
}

TEST_F(MaskedAttention, AMaskThatHidesNothingKeepsTheCausalBits) {
  const std::vector<Tensor> causal = AttentionCase{150, {2, 1, 32}}.run(gpu);
  const std::vector<Tensor> masked = AttentionCase{.time = 150, .layout = {2, 1, 32}, .document = 150}.run(gpu);
  for (size_t i = 0; i < causal.size(); ++i) EXPECT_TRUE(same_bits(masked[i].to_floats(), causal[i].to_floats())) << i;
}

TEST_F(MaskedAttention, CudnnTakesWindowsWholeChunksAndTwoHeadSizes) {
  install(Cudnn::working);
  for (AttentionCase test : {AttentionCase{.time = 21, .layout = {2, 1, 8}, .window = 5},
                             {.time = 21, .layout = {2, 1, 8}, .window = 21, .chunk = 30},
                             {.time = 21, .layout = {4, 2, 16, 8}, .window = 4, .chunk = 7, .batch = 2}}) {
    EXPECT_EQ(count_of(&Counters::cudnn_calls, test), 2);
    test.wants_max_logits = false;
    EXPECT_EQ(count_of(&Counters::cudnn_calls, test), 2);
  }
  EXPECT_EQ(count_of(&Counters::cudnn_calls, {9, {2, 2, 192, 128}}), 1);  // the emulated card is an Ampere
  for (const AttentionCase& test : {AttentionCase{.time = 21, .layout = {2, 1, 8}, .chunk = 8},
                                    {.time = 21, .layout = {2, 1, 8}, .document = 7},
                                    {9, {1, 1, 256, 128}},
                                    {9, {1, 1, 8, 12}}}) {
    EXPECT_EQ(count_of(&Counters::cudnn_calls, test), 0);
  }
  EXPECT_TRUE(warnings.empty());
}

TEST_F(MaskedAttention, AWindowAndTheLargestLogitsHaveSelfTestsOfTheirOwn) {
  AttentionCase test{.time = 20, .layout = {2, 1, 8}, .chunk = 10, .wants_max_logits = false};
  install(Cudnn::doubles_max_logits);
  EXPECT_EQ(count_of(&Counters::cudnn_calls, test), 2);
  test.wants_max_logits = true;
  EXPECT_EQ(count_of(&Counters::cudnn_calls, test), 1);  // the backward pass, from our kernel's lse

  install(Cudnn::ignores_the_window);
  EXPECT_EQ(count_of(&Counters::cudnn_calls, test), 2);
  EXPECT_TRUE(warnings.empty());
  test.window = 3;
  EXPECT_EQ(count_of(&Counters::cudnn_calls, test), 0);
  ASSERT_FALSE(warnings.empty());
  EXPECT_TRUE(mentions(warnings[0], {"cudnn_attention IS WRONG"}));
}

}  // namespace
}  // namespace lathe::emulator
