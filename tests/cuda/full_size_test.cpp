// Sizes that only a real card can run. They fill the GPU, so they also expose races between thread blocks.
#include <cmath>

#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/fp8.h"
#include "runtime/tensor_math.h"
#include "tests/device/attention_case.h"
#include "tests/support/compare.h"
#include "tests/support/devices.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

constexpr int64_t kVocab = 50257;
constexpr int64_t kPaddedVocab = 50304;

class FullSize : public DeviceTest {
 protected:
  static Device& cpu() { return open_device(DeviceKind::cpu); }

  // `count` copies of x, one after another.
  static Tensor repeated(const Tensor& x, int64_t count) {
    const Tensor copies = Tensor::empty(x.device(), {count, x.numel()}, x.dtype());
    copy_into(copies, x.reshaped({-1}));
    return copies.reshaped(x.shape().with(0, count * x.size(0)));
  }
};

TEST_P(FullSize, AttentionMatchesTheCpuInEverySequenceOfABatch) {
  constexpr int64_t kTime = 1024;
  for (const HeadLayout layout : {HeadLayout{12, 12, 64}, {8, 2, 128}}) {
    const auto run = [&](Device& on, int64_t batch) {
      const Tensor qkv = repeated(random_tensor(on, {1, kTime, layout.width()}, 1, DType::bf16), batch);
      const Tensor dout = repeated(random_tensor(on, {1, kTime, layout.key_offset()}, 2, DType::bf16), batch);
      const Tensor dqkv = empty_like(qkv);
      const AttentionArgs args = packed_attention_args(qkv, layout);
      on.attention_forward(args);
      on.attention_backward(args, packed_attention_gradients(dqkv, layout, dout));
      return std::vector{args.out, args.lse, dqkv};
    };
    const std::vector<Tensor> expected = run(cpu(), 1);
    const std::vector<Tensor> got = run(device(), 32);
    for (size_t i = 0; i < got.size(); ++i) {
      const std::vector<float> first = got[i].at(0).to_floats();
      EXPECT_TRUE(is_close(first, expected[i].to_floats(), 8e-3)) << "result " << i;
      for (int64_t b = 1; b < 32; ++b) EXPECT_TRUE(same_bits(got[i].at(b).to_floats(), first)) << "sequence " << b;
    }
  }
}

TEST_P(FullSize, MaskedAndWideAttentionMatchesTheCpuWithAndWithoutCudnn) {
  for (const AttentionCase& test : {AttentionCase{.time = 2000, .layout = {8, 4, 256}, .window = 512, .batch = 2},
                                    {.time = 2048, .layout = {10, 2, 128}, .chunk = 512, .batch = 2},
                                    {.time = 1024, .layout = {12, 12, 64}, .document = 100, .batch = 4},
                                    {.time = 1024, .layout = {16, 16, 192, 128}, .batch = 2}}) {
    test.expect_matches(device(), cpu());
    cuda::without_fast_paths({"cudnn_attention"}, [&] { test.expect_matches(device(), cpu()); });
  }
}

// Other tests would pass on the plain paths, with only a warning.
TEST_P(FullSize, NoFastPathIsWrongAndOnHopperNvidiasRun) {
  const bool is_hopper = device().description().ends_with("sm_90");
  for (const auto& [name, verdict, detail] : cuda::check_fast_paths()) {
    const bool is_built = detail.find("needs a build with CUDA") == std::string::npos;
    const bool is_required =
        is_hopper && (name == "cudnn_attention" || name == "cutlass_products" || (name == "fp8_products" && is_built));
    EXPECT_TRUE(is_required ? verdict == cuda::Verdict::passed : verdict != cuda::Verdict::wrong)
        << name << ": " << detail;
  }
}

// The sizes of moe-1b, with an uneven load that leaves some experts idle.
TEST_P(FullSize, GroupedMatmulsMatchOneMatmulForEachExpert) {
  Device& gpu = device();
  std::vector<int32_t> starts{0};
  for (int e = 0; e < 40; ++e) starts.push_back(starts.back() + e % 5 * (37 * e + 1));
  const Tensor offsets = Tensor::from_ints(gpu, {41}, starts);
  const Tensor x = random_tensor(gpu, {starts.back(), 1024}, 1, DType::bf16);
  const Tensor weights = random_tensor(gpu, {40, 512, 1024}, 2, DType::bf16, 0.03f);
  const auto run = [&](const std::vector<std::string>& off) {
    const Tensor y = Tensor::empty(gpu, {x.size(0), 512}, DType::bf16);
    const Tensor dx = cloned(x);
    const Tensor dweights = contiguous(weights, DType::f32);
    cuda::without_fast_paths(off, [&] {
      gpu.grouped_matmul(y, x, weights.transposed(), offsets, false);
      gpu.grouped_matmul(dx, y, weights, offsets, true);
      for (const bool accumulate : {false, true}) gpu.grouped_outer_product({dweights, accumulate}, y, x, offsets);
    });
    return std::vector{y.to_floats(), dx.to_floats(), dweights.to_floats()};
  };
  const auto expected = run({"cutlass_products", "grouped_products"});
  for (const auto& got : {run({}), run({"cutlass_products"})}) {
    for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(is_close(got[i], expected[i], 8e-3)) << "result " << i;
  }
}

TEST_P(FullSize, TheEpiloguesOfAnMlpMatchTheSeparateKernels) {
  constexpr int64_t kTokens = 32768;
  const auto run = [](bool plain) {
    Device& gpu = device();
    gpu.set_batch_invariant(plain);
    const Tensor x = repeated(random_tensor(gpu, {128, 768}, 1, DType::bf16), kTokens / 128);
    const Tensor weight = random_tensor(gpu, {3072, 768}, 2, DType::bf16, 0.04f);
    const Tensor h = Tensor::empty(gpu, {kTokens, 3072}, DType::bf16);
    const Tensor y = empty_like(h);
    gpu.activated_linear({y, h, x, weight, random_tensor(gpu, {3072}, 3, DType::bf16)});
    const SummedGradient dh =
        gpu.activated_linear_backward({h, empty_like(h), x, weight.reshaped({768, 3072}), Activation::gelu, true});
    return std::vector{y.at(kTokens - 1).to_floats(), dh.values.at(kTokens - 1).to_floats(),
                       reduced(dh.partial_sums, Reduction::sum, 0).to_floats()};
  };
  const auto expected = run(true);
  const auto got = run(false);
  for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(is_close(got[i], expected[i], 8e-3)) << "result " << i;
}

// At this size cuBLASLt's algorithms are timed, so another may run than in the self-test.
TEST_P(FullSize, Fp8MatmulsMatchTheirSimulation) {
  constexpr int64_t kTokens = 32768;
  Device& gpu = device();
  const auto uneven = [&](int64_t rows, int64_t cols, int seed) {  // neighbouring blocks get different scales
    Tensor x = random_tensor(gpu, {rows, cols}, seed, DType::bf16);
    multiply_into(x, x, random_tensor(gpu, {rows, 1}, seed + 1, DType::bf16));
    return x;
  };
  const Tensor x = uneven(kTokens, 768, 1);
  const Tensor weight = uneven(3072, 768, 3);
  const Tensor dy = uneven(kTokens, 3072, 5);
  const auto run = [&](const std::vector<std::string>& off) {
    const Tensor y = empty_like(dy);
    const Tensor dx = empty_like(x);
    const Tensor dweight = Tensor::empty(gpu, weight.shape());
    cuda::without_fast_paths(off, [&] {
      gpu.fp8_linear(y, x, weight, random_tensor(gpu, {3072}, 7, DType::bf16));
      for (const bool accumulate : {false, true}) {
        const GradientTarget target{dweight, accumulate};
        gpu.fp8_linear_backward({.dx = dx, .dweight = target, .dy = dy, .x = x, .weight = weight});
      }
    });
    return std::vector{y.to_floats(), dx.to_floats(), dweight.to_floats()};
  };
  const auto expected = run({"fp8_products"});
  const auto got = run({});
  for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(is_close(got[i], expected[i], 8e-3)) << "result " << i;
}

TEST_P(FullSize, TheHeadMatchesTheCpuOverSeveralChunks) {
  const auto run = [](Device& on, int64_t copies) {
    const Tensor x = repeated(random_tensor(on, {64, 768}, 1, DType::bf16), copies);
    std::vector<int32_t> targets(x.size(0));
    for (size_t i = 0; i < targets.size(); ++i) targets[i] = static_cast<int32_t>(kVocab - 1 - i % 64 * 700);
    HeadLoss args{.loss = {.losses = Tensor::empty(on, {x.size(0)}),
                           .targets = Tensor::from_ints(on, {x.size(0)}, targets),
                           .vocab = kVocab,
                           .grad_scale = 1},
                  .dx = empty_like(x),
                  .x = x,
                  .weight = random_tensor(on, {kPaddedVocab, 768}, 2, DType::bf16, 0.02f)};
    args.dweight.tensor = Tensor::empty(on, args.weight.shape());
    on.head_loss(args);
    scale_into(args.dweight.tensor, args.dweight.tensor, 1.0f / static_cast<float>(copies));
    const auto last_copy = [&](const Tensor& t) { return t.sliced(0, t.size(0) - 64, t.size(0)).to_floats(); };
    return std::vector{last_copy(args.loss.losses), last_copy(args.dx), args.dweight.tensor.to_floats()};
  };
  const auto expected = run(cpu(), 1);
  const auto got = run(device(), 512);
  for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(is_close(got[i], expected[i], 8e-3)) << "result " << i;
}

TEST_P(FullSize, OffsetsReachPastTwoToThe31) {
  constexpr int64_t kRows = 43 * 1024;
  static_assert(kRows * kPaddedVocab > int64_t{1} << 31);
  if (device().available_bytes() < 3 * kRows * kPaddedVocab) GTEST_SKIP() << "needs 7 GB of GPU memory";
  const Tensor row = random_tensor(device(), {1, kPaddedVocab}, 1, DType::bf16);
  const auto last_results = [&](int64_t rows) {
    const Tensor logits = repeated(row, rows);
    const Tensor losses = Tensor::empty(device(), {rows});
    device().cross_entropy({losses, {}, logits, Tensor::zeros(device(), {rows}, DType::i32), kVocab, 1});
    std::vector<float> results = logits.at(rows - 1).to_floats();
    results.push_back(losses.at(rows - 1).item());
    results.push_back(reduced(logits, Reduction::sum_abs, 1).at(rows - 1).item());
    return results;
  };
  EXPECT_TRUE(same_bits(last_results(kRows), last_results(1)));
}

TEST_P(FullSize, MoreRowsThanAGridIsTall) {
  constexpr int64_t kRows = 70000;
  const auto last_row = [](int64_t rows) {
    const Tensor x = repeated(random_tensor(device(), {1, 2048}, 1, DType::bf16), rows);
    const Tensor y = Tensor::zeros(device(), x.shape(), x.dtype());
    device().activation_forward(y, x, Activation::gelu);
    return y.at(rows - 1).to_floats();
  };
  EXPECT_TRUE(same_bits(last_row(kRows), last_row(1)));
}

TEST_P(FullSize, SymmetricPanelsMatchTheWholeMatmul) {
  const Tensor x = random_tensor(device(), {24, 768, 3072}, 1, DType::bf16);
  EXPECT_TRUE(is_close(product(x, x.transposed(), {.symmetric = true}).to_floats(),
                       product(x, x.transposed()).to_floats(), 4e-3));
}

INSTANTIATE_TEST_SUITE_P(, FullSize, testing::Values(DeviceKind::cuda), device_test_name);

}  // namespace
}  // namespace lathe
