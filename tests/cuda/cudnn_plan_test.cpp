// The real cuDNN chooses and compiles its kernels for cards that are only described. None of them runs.
#include <gtest/gtest.h>

#include <algorithm>

#include "runtime/cuda/attention/cudnn_attention.h"
#include "runtime/io/file.h"
#include "runtime/workspace.h"
#include "tests/cuda/driver_stand_in.h"
#include "tests/support/compare.h"
#include "tests/support/paths.h"

namespace lathe::cuda {
namespace {

struct Case {
  const char* name;
  int64_t batch;
  int64_t time;
  HeadLayout layout;
};

DescribedCard card(int architecture, const std::string& name) {
  return {architecture, read_file(source_dir() / "tests/data_files" / (name + ".json"), 4096)};
}

class CudnnPlans : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    const std::string version = cudnn_version();
    if (std::stoi(version.substr(2)) < 11) GTEST_SKIP() << "cuDNN " << version << " cannot plan without a GPU";
  }
};

TEST_P(CudnnPlans, AreWgmmaKernelsWithTheWorkspaceThatPlanCounts) {
  const auto& [name, batch, time, layout] = GetParam();
  ASSERT_TRUE(suits_cudnn(time, layout, DType::bf16));
  for (const AttentionPass pass :
       {AttentionPass::forward, AttentionPass::backward, AttentionPass::unordered_backward}) {
    const int64_t bytes = build_cudnn_plan(batch, time, layout, pass, card(90, "h100"));
    const std::vector<std::string> kernels = take_loaded_kernels();
    SCOPED_TRACE(testing::Message() << "pass " << static_cast<int>(pass) << ": " << testing::PrintToString(kernels));
    const char* direction = pass == AttentionPass::forward ? "fprop" : "bprop";
    EXPECT_TRUE(std::ranges::any_of(kernels, [&](const std::string& kernel) {
      return static_cast<bool>(mentions(kernel, {"sm90", "wgmma", direction}));
    }));
    const int64_t counted = attention_workspace_bytes(batch, time, layout, pass == AttentionPass::backward);
    const auto expected = static_cast<double>(pass == AttentionPass::forward ? 0 : counted);
    EXPECT_NEAR(static_cast<double>(bytes), expected, 4096);
  }
}

TEST_F(CudnnPlans, AnA100HasEveryPassToo) {
  for (const AttentionPass pass :
       {AttentionPass::forward, AttentionPass::backward, AttentionPass::unordered_backward}) {
    build_cudnn_plan(64, 1024, {12, 12, 64}, pass, card(80, "a100"));
    EXPECT_TRUE(mentions(testing::PrintToString(take_loaded_kernels()), {"sm80_flash"}));
  }
}

INSTANTIATE_TEST_SUITE_P(, CudnnPlans,
                         testing::Values(Case{"gpt2", 64, 1024, {12, 12, 64}}, Case{"moe_1b", 16, 2048, {16, 4, 64}},
                                         Case{"llama3_8b", 4, 8192, {32, 8, 128}},
                                         Case{"quickstart", 16, 128, {4, 4, 32}}, Case{"odd", 8, 1000, {6, 2, 80}},
                                         Case{"widest", 8, 520, {8, 1, 256}}, Case{"smallest", 1, 2, {1, 1, 8}}),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace lathe::cuda
