// The real cuDNN chooses and compiles its kernels for cards that are only described. None of them runs.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "runtime/cuda/attention/cudnn_attention.h"
#include "runtime/io/file.h"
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
  AttentionMask mask{};
};

constexpr std::array kPasses{AttentionPass::forward, AttentionPass::forward_with_max_logits, AttentionPass::backward,
                             AttentionPass::unordered_backward};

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
  const auto& [name, batch, time, layout, mask] = GetParam();
  const CudnnShape shape = cudnn_shape(batch, time, layout, DType::bf16, mask).value();
  for (const AttentionPass pass : kPasses) {
    const int64_t bytes = build_cudnn_plan(shape, pass, card(90, "h100"));
    const std::vector<std::string> kernels = take_loaded_kernels();
    SCOPED_TRACE(testing::Message() << "pass " << static_cast<int>(pass) << ": " << testing::PrintToString(kernels));
    const char* direction = is_forward(pass) ? "fprop" : "bprop";
    EXPECT_TRUE(std::ranges::any_of(kernels, [&](const std::string& kernel) {
      return static_cast<bool>(mentions(kernel, {"sm90", "wgmma", direction}));
    }));
    const int64_t counted = shape.workspace_bytes(pass == AttentionPass::backward);
    const auto expected = static_cast<double>(is_forward(pass) ? 0 : counted);
    EXPECT_NEAR(static_cast<double>(bytes), expected, 4096);
  }
}

TEST_F(CudnnPlans, AnA100HasEveryPassToo) {
  for (const int64_t window : {0, 256}) {
    for (const AttentionPass pass : kPasses) {
      build_cudnn_plan({64, 1024, {12, 12, 64}, window}, pass, card(80, "a100"));
      EXPECT_TRUE(mentions(testing::PrintToString(take_loaded_kernels()), {"sm80_flash"}));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    , CudnnPlans,
    testing::Values(Case{"gpt2", 64, 1024, {12, 12, 64}}, Case{"moe_1b", 16, 2048, {16, 4, 64}},
                    Case{"llama3_8b", 4, 8192, {32, 8, 128}}, Case{"quickstart", 16, 128, {4, 4, 32}},
                    Case{"odd", 8, 1000, {6, 2, 80}}, Case{"widest", 8, 520, {8, 1, 256}},
                    Case{"smallest", 1, 2, {1, 1, 8}}, Case{"mistral", 2, 8192, {32, 8, 128}, {.window = 4096}},
                    Case{"gemma3", 2, 4000, {8, 4, 256}, {.window = 1024}},
                    Case{"deepseek_v3", 1, 4096, {128, 128, 192, 128}},
                    Case{"llama4", 1, 32768, {40, 8, 128}, {.chunk = 8192}},
                    Case{"odd_sizes_and_mask", 3, 900, {6, 2, 48, 32}, {.window = 37, .chunk = 300}}),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace lathe::cuda
