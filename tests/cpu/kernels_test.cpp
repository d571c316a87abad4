// The vector kernels on each instruction set, and at sizes that cross their chunks.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "runtime/cpu/matrix_copy.h"
#include "runtime/device.h"
#include "runtime/host/task_timer.h"
#include "runtime/ops/layers.h"
#include "runtime/tensor_math.h"
#include "tests/cpu/variants.h"
#include "tests/device/attention_case.h"
#include "tests/device/op_cases.h"
#include "tests/support/random_tensor.h"

namespace lathe::cpu {
namespace {

Device& fast() { return open_device(DeviceKind::cpu); }
Device& reference() { return open_device(DeviceKind::reference); }

using Computation = std::function<std::vector<float>(Device&)>;

std::vector<float> joined(std::initializer_list<Tensor> tensors) {
  std::vector<float> all;
  for (const Tensor& tensor : tensors) {
    for (const float x : tensor.to_floats()) all.push_back(x);
  }
  return all;
}

void expect_right_and_repeatable(const Computation& compute) {
  const std::vector<float> expected = compute(reference());
  on_every_target([&] { EXPECT_TRUE(is_close(compute(fast()), expected, 1e-5)); });
  expect_same_bits_on_any_threads([&] { return compute(fast()); });
}

TEST(CpuKernels, EveryOpMatchesThePlainLoopOnEveryInstructionSet) {
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const OpCase& op : op_cases()) {
      const auto expected = OpInstance(op, reference(), type).forward_and_backward(1);
      on_every_target([&] {
        const auto got = OpInstance(op, fast(), type).forward_and_backward(1);
        for (size_t i = 0; i < got.size(); ++i) {
          EXPECT_TRUE(is_close(got[i], expected[i], type == DType::f32 ? 1e-5 : 8e-3)) << op.name << ", result " << i;
        }
      });
    }
  }
}

TEST(CpuKernels, AskTheSystemForNoMemoryOnASecondPass) {
  for (const OpCase& op : op_cases()) {
    OpInstance instance(op, fast(), DType::bf16);
    instance.forward_and_backward(2);
    const int64_t allocations = fast().allocator().stats().system_allocations;
    instance.forward_and_backward(2);
    EXPECT_EQ(fast().allocator().stats().system_allocations, allocations) << op.name;
  }
}

TEST(CpuKernels, VectorsRoundToBf16AsScalarsDo) {
  // Ties both ways, a carry into the exponent, overflow, a subnormal, and NaNs that a carry would turn into numbers.
  std::vector<float> values;
  for (const uint32_t bits :
       {0x3f808000U, 0x3f818000U, 0x3f808001U, 0x3fffffffU, 0x7f7fffffU, 0x00018000U, 0x7f800001U, 0x7fffffffU}) {
    values.insert(values.end(), {float_from_bits(bits), float_from_bits(bits | 0x80000000U)});
  }
  const auto count = static_cast<int64_t>(values.size());
  on_every_target([&] {
    const Tensor rounded = Tensor::zeros(fast(), {count}, DType::bf16);
    copy_matrix({Values(rounded), count}, {values.data(), count}, 1, count);
    for (int64_t i = 0; i < count; ++i) EXPECT_EQ(rounded.data<BFloat16>()[i].bits, to_bf16(values[i]).bits) << i;
  });
}

TEST(CpuKernels, SiluIsAccurateAcrossTheRangeOfExp) {
  constexpr int64_t kCount = 4001;
  std::vector<float> inputs(2 * kCount, 1);  // gates, then `up` at 1
  for (int64_t i = 0; i < kCount; ++i) inputs[i] = 0.1f * static_cast<float>(i) - 200;
  inputs[0] = -1e30f;
  inputs[kCount - 1] = 1e30f;
  on_every_target([&] {
    const auto got = activate(Tensor::from_floats(fast(), {1, 2 * kCount}, inputs), Activation::swiglu).to_floats();
    for (int64_t i = 0; i < kCount; ++i) {
      const double x = inputs[i];
      const double expected = x / (1 + std::exp(-x));
      // Rounding x log2(e) to fp32 alone costs about |x| ulp.
      const double relative_error = 1.2e-7 * (3 + std::min(std::abs(x), 100.0));
      ASSERT_NEAR(got[i], expected, relative_error * std::abs(expected) + 1e-35) << x;
    }
  });
}

TEST(CpuKernels, AttentionSpansSeveralTasksOfQueries) {
  constexpr HeadLayout kLayout{.heads = 2, .kv_heads = 1, .head_dim = 6};
  constexpr int64_t kTime = 531;
  expect_right_and_repeatable([&](Device& device) {
    const Tensor qkv = random_tensor(device, {2, kTime, kLayout.width()}, 1);
    const Tensor dout = random_tensor(device, {2, kTime, kLayout.key_offset()}, 2);
    const Tensor dqkv = empty_like(qkv);
    const AttentionArgs args = packed_attention_args(qkv, kLayout);
    device.attention_forward(args);
    device.attention_backward(args, packed_attention_gradients(dqkv, kLayout, dout));
    return joined({args.out, dqkv});
  });
}

// On many threads the backward pass has tasks for keys and for queries, which each mask cuts differently.
TEST(CpuKernels, MaskedAttentionHasTheSameBitsInAnyTasks) {
  for (AttentionCase test : {AttentionCase{.time = 150, .layout = {4, 2, 20, 12}, .window = 41},
                             {.time = 150, .layout = {2, 1, 8}, .chunk = 50},
                             {.time = 150, .layout = {1, 1, 8}, .document = 37, .batch = 2}}) {
    test.type = DType::f32;
    expect_right_and_repeatable([&](Device& device) {
      const std::vector<Tensor> results = test.run(device);
      return joined({results[0], results[2], results[3], results[4]});
    });
  }
}

TEST(CpuKernels, OneSequenceWithOneKeyHeadHasAttentionTasksFor64Threads) {
  const int threads = thread_count();
  set_thread_count(64);
  std::vector<size_t> loops;
  const TaskTimer timer([&](const std::vector<double>& tasks) { loops.push_back(tasks.size()); });
  AttentionCase{.time = 1024, .layout = {2, 1, 4}, .type = DType::f32}.run(fast());
  set_thread_count(threads);
  ASSERT_EQ(loops.size(), 2);
  EXPECT_GE(std::ranges::min(loops), 64);
}

TEST(CpuKernels, NormGradientsSumOverSeveralChunks) {
  expect_right_and_repeatable([](Device& device) {
    const Tensor x = random_tensor(device, {500, 1, 131}, 1);
    const Tensor weight = random_tensor(device, {131}, 2);
    const Tensor y = empty_like(x);
    const Tensor stats = Tensor::empty(device, {500, 2});
    device.norm_forward({.kind = NormKind::layer, .eps = 1e-5f, .y = y, .stats = stats, .x = x, .weight = weight});
    const NormBackward backward{.kind = NormKind::layer,
                                .dx = empty_like(x),
                                .dweight = {cloned(weight), true},
                                .dbias = {cloned(weight), false},
                                .dy = random_tensor(device, x.shape(), 3),
                                .x = x,
                                .stats = stats,
                                .weight = weight};
    device.norm_backward(backward);
    return joined({y, backward.dx, backward.dweight.tensor, backward.dbias.tensor});
  });
}

TEST(CpuKernels, ReductionsCombineTheirChunks) {
  for (const Reduction kind :
       {Reduction::sum, Reduction::sum_squares, Reduction::sum_abs, Reduction::max, Reduction::max_abs}) {
    for (const Shape& shape : {Shape{3, 33001, 1}, Shape{2, 131, 515}, Shape{2, 16500, 3}}) {
      SCOPED_TRACE(to_string(shape) + ", reduction " + std::to_string(static_cast<int>(kind)));
      expect_right_and_repeatable([&](Device& device) {
        const Tensor x = random_tensor(device, shape, 1);
        fill(x.at(1).at(70).at(0), NAN);
        return reduced(x, kind, 1).to_floats();
      });
    }
  }
}

TEST(CpuKernels, RepeatedTokensAddToTheirEmbeddingInOrder) {
  expect_right_and_repeatable([](Device& device) {
    const Tensor dtable = random_tensor(device, {11, 37}, 1);
    device.embedding_backward(dtable, random_tensor(device, {400, 37}, 2), random_ids(device, {400}, 11, 3));
    return dtable.to_floats();
  });
}

TEST(CpuKernels, TheDescriptionNamesTheInstructionSetInUse) {
  std::vector<std::string> seen;
  on_every_target([&] {
    EXPECT_EQ(std::count(seen.begin(), seen.end(), instruction_set()), 0);
    seen.push_back(instruction_set());
    EXPECT_TRUE(mentions(fast().description(), {processor_name(), seen.back()}));
  });
}

}  // namespace
}  // namespace lathe::cpu
