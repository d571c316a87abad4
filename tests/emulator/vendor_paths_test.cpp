// When cuDNN and CUTLASS get the work, what they are given, and what follows if they fail.
#include <cmath>

#include "runtime/ops/layers.h"
#include "runtime/tensor_math.h"
#include "tests/emulator/fast_path_test.h"

namespace lathe::emulator {
namespace {

class VendorPaths : public FastPathTest {
 protected:
  void SetUp() override {
    planted() = {.cudnn = Cudnn::working, .cutlass = Cutlass::working};
    FastPathTest::SetUp();
  }

  int64_t cudnn_calls_of(const Work& work) {
    expect_right(work);
    return count(&Counters::cudnn_calls, [&] { work(gpu); });
  }
};

TEST_F(VendorPaths, CudnnTakesAnyLengthAndAnyHeadSizeThatIsAMultipleOf8) {
  for (const auto& [time, head_dim] : {std::pair{2, 8}, {37, 80}, {70, 32}, {5, 128}}) {
    EXPECT_EQ(cudnn_calls_of(attention(time, head_dim)), 2) << time << " x " << head_dim;
  }
  EXPECT_EQ(cudnn_calls_of(attention(5, 256)), 1) << "an Ampere has only the forward pass";
  for (const auto& [time, head_dim] : {std::pair{1, 32}, {5, 12}, {5, 264}}) {
    EXPECT_EQ(cudnn_calls_of(attention(time, head_dim)), 0) << time << " x " << head_dim;
  }
  gpu.set_batch_invariant(true);
  EXPECT_EQ(cudnn_calls_of(attention(9)), 2);
  EXPECT_TRUE(warnings.empty());
}

TEST_F(VendorPaths, APromptGetsNoPlanOfItsOwn) {
  const Work prompt = [](Device& on) {
    AttentionCache cache;
    return cached_attention(random_bf16(on, {1, 7, 96}, 1), {1, 1, 32}, cache);
  };
  EXPECT_EQ(cudnn_calls_of(prompt), 0);
}

TEST_F(VendorPaths, ACudnnThatIsMissingWrongOrFickleIsNotUsed) {
  expect_fall_back("cudnn_attention", {.cudnn = Cudnn::not_installed}, attention(9), "libcudnn.so.9");
  for (const auto& [fault, cause] : {std::pair{Cudnn::ignores_the_gradient, "differs"}, {Cudnn::fickle, "bits"}}) {
    planted().cudnn = fault;
    reopen();
    EXPECT_EQ(cudnn_calls_of(attention(9)), 1);  // the forward pass is sound
    ASSERT_EQ(warnings.size(), 1);
    EXPECT_TRUE(mentions(warnings[0], {"cudnn_attention IS WRONG", cause}));
  }
}

TEST_F(VendorPaths, TheUnorderedGradientIsUsedOnlyOnRequest) {
  const auto repeats = [&] { return attention(9)(gpu).to_floats() == attention(9)(gpu).to_floats(); };
  EXPECT_TRUE(repeats());
  gpu.set_deterministic_attention(false);
  EXPECT_FALSE(repeats());
  EXPECT_TRUE(warnings.empty());
}

TEST_F(VendorPaths, TheWorkspaceCountsOnlyIfCudnnMayRun) {
  EXPECT_TRUE(gpu.has_attention_workspace());
  reopen("cudnn_attention");
  EXPECT_FALSE(gpu.has_attention_workspace());
  planted().cudnn = Cudnn::not_installed;
  reopen();
  EXPECT_FALSE(gpu.has_attention_workspace());
}

TEST_F(VendorPaths, ACutlassThatIsMissingOrWrongIsNotUsed) {
  expect_fall_back("cutlass_products", {.cutlass = Cutlass::not_built}, grouped_matmul, "lacks CUTLASS");
  expect_fall_back("cutlass_products", {.cutlass = Cutlass::skips_single_rows}, grouped_matmul, "IS WRONG");
}

// Operands are slices, as for SwiGLU's halves. There are more groups than a thread block has threads; most are empty.
TEST_F(VendorPaths, CutlassIsGivenEveryGroupsMatmulWithoutAWait) {
  constexpr int64_t kGroups = 260;
  std::vector<int32_t> starts{0};
  for (int e = 0; e < kGroups; ++e) starts.push_back(starts.back() + (e % 3 == 1 ? e % 7 : 0));
  const int64_t rows = starts.back();
  for (const bool accumulate : {false, true}) {
    const auto results = [&](Device& on) {
      const Tensor offsets = Tensor::from_ints(on, {kGroups + 1}, starts);
      const Tensor weights = random_bf16(on, {2 * kGroups, 8, 16}, 1).sliced(0, kGroups, 2 * kGroups);
      const Tensor x = random_bf16(on, {rows, 16}, 2);
      const Tensor dy = random_bf16(on, {rows, 24}, 3).sliced(1, 8, 16);
      const std::vector all{random_bf16(on, {rows, 24}, 4), random_bf16(on, {rows, 16}, 5),
                            random_tensor(on, weights.shape(), 6)};
      if (!accumulate) fill(all[2], NAN);
      on.grouped_matmul(all[0].sliced(1, 16, 24), x, weights.transposed(), offsets, accumulate);
      on.grouped_matmul(all[1], dy, weights, offsets, accumulate);
      on.grouped_outer_product({all[2], accumulate}, dy, x, offsets);
      return all;
    };
    const std::vector<Tensor> expected = results(open_device(DeviceKind::reference));
    const std::vector<Tensor> got = results(gpu);
    for (size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(is_close(got[i].to_floats(), expected[i].to_floats(), 4e-3)) << i;
    EXPECT_EQ(count(&Counters::cutlass_calls, [&] { results(gpu); }), 3);
    EXPECT_EQ(count(&Counters::host_syncs, [&] { results(gpu); }), 0);
  }
  EXPECT_TRUE(warnings.empty());
}

}  // namespace
}  // namespace lathe::emulator
