// What a training step asks of the GPU, for narrow models with the layers of GPT-2 and of the 1B mixture of experts.
// The counts are limits, to be lowered when a change saves something.
#include <fmt/core.h>

#include "model/transformer.h"
#include "optim/optimizer.h"
#include "runtime/config/yaml.h"
#include "runtime/ops/block.h"
#include "runtime/profile.h"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"
#include "tests/emulator/fast_path_test.h"
#include "tests/emulator/traffic.h"
#include "tests/support/random_tensor.h"

namespace lathe::emulator {
namespace {

constexpr int64_t kWidth = 128;
constexpr int64_t kTime = 32;
constexpr int64_t kSequences = 8;  // the fewest at which the emulated card takes the paths that a real one would
constexpr const char* kGpt2 = "arch: gpt2, heads: 4";
constexpr const char* kMixture =
    "arch: qwen3_moe, heads: 4, kv_heads: 1, head_dim: 32, hidden: 64, moe: {experts: 4, top_k: 4, z_loss: 1e-3}";
// Those that only save passes over memory.
constexpr const char* kFusions = "gelu_epilogue,gelu_gradient_epilogue,one_pass_norm_gradient";

ModelConfig config_of(const char* structure) {
  Section keys(parse_yaml(fmt::format("{{vocab_size: 64, layers: 1, dim: {}, {}}}", kWidth, structure), "test"));
  return read_model_config(keys, {.vocab_size = {}, .seq_len = kTime});
}

struct LayerCounts {
  int64_t launches;
  double passes;  // bytes that grow with the tokens, in units of the layer's input
};

class StepCounts : public FastPathTest {
 protected:
  // One block's forward and backward pass, in a step's first micro-batch.
  LayerCounts count_layer(const char* structure) {
    const ModelConfig config = config_of(structure);
    Weights weights;
    const Block block(weights, "block", config);
    weights.allocate(gpu, {.compute = DType::bf16});
    weights.initialize(1);
    const Tensor angles = config.positions == Positions::rotary ? rope_table(gpu, kTime, 32, 1e4) : Tensor();
    LayerCounts counts{};
    const auto traffic_for = [&](int64_t sequences) {
      const Tensor x = random_tensor(gpu, {sequences, kTime, kWidth}, 1, DType::bf16);
      const Tensor dy = cloned(x);
      const auto run = [&] {
        Tape tape;
        RouterSummary routing;
        const auto body = [&](const Tensor& input) { return block(input, {.angles = angles, .routing = &routing}); };
        tape.backward(run_block(block.params(), body, tape.watch(x)), dy);
        weights.store().finish_gradients();
      };
      if (sequences == kSequences) run();  // the trials
      return traffic_of([&] { counts.launches = count(&Counters::launches, run); });
    };
    const int64_t few = traffic_for(kSequences);
    const int64_t launches = counts.launches;
    return {launches, static_cast<double>(traffic_for(2 * kSequences) - few) / (kSequences * kTime * kWidth * 2)};
  }

  void expect_layer_within(const char* structure, LayerCounts limits, double least_passes_saved) {
    if (!can_count_traffic()) GTEST_SKIP() << "counting bytes needs an x86-64";
    const LayerCounts fused = count_layer(structure);
    reopen(kFusions);
    const LayerCounts plain = count_layer(structure);
    RecordProperty("counts", fmt::format("{} launches and {:.1f} passes; without the fusions {} and {:.1f}",
                                         fused.launches, fused.passes, plain.launches, plain.passes));
    EXPECT_LE(fused.launches, limits.launches);
    EXPECT_LE(fused.passes, limits.passes);
    EXPECT_GE(plain.passes - fused.passes, least_passes_saved);
  }
};

TEST_F(StepCounts, TrafficIsWhatALaunchReadsAndWrites) {
  if (!can_count_traffic()) GTEST_SKIP() << "counting bytes needs an x86-64";
  const Tensor a = Tensor::zeros(gpu, {64, 64});
  const Tensor b = Tensor::zeros(gpu, {64, 64});
  EXPECT_EQ(traffic_of([&] { gpu.zero(a.raw(), a.bytes() / 2); }), a.bytes() / 2);
  EXPECT_EQ(traffic_of([&] { add_into(a, a, b); }), 3 * a.bytes());
  EXPECT_EQ(traffic_of([&] { product(product(a, a), b); }), 5 * a.bytes());
}

TEST_F(StepCounts, OfAGpt2Layer) { expect_layer_within(kGpt2, {29, 101}, 12); }

TEST_F(StepCounts, OfALayerOfExperts) { expect_layer_within(kMixture, {74, 192}, 9); }

TEST_F(StepCounts, OfAWholeStepWithOneLayer) {
  for (const auto& [structure, limit] : {std::pair{kGpt2, 56}, {kMixture, 119}}) {
    Weights weights;
    const Transformer model(config_of(structure), weights);
    weights.allocate(gpu, {.compute = DType::bf16});
    weights.initialize(1);
    Optimizer optimizer(parse_optimizer_config("{name: adamw}"), weights, 1);
    const Tensor tokens = random_ids(gpu, {kSequences, kTime}, 64, 1);
    int64_t waits = 0;
    const int64_t launches = launches_of([&] {
      waits = count(&Counters::host_syncs, [&] {
        Tape tape;
        tape.promise_backward();  // as in the trainer
        tape.backward(model.objective(tokens, tokens).total);
        optimizer.step({.grad_clip = 1});
      });
    });
    EXPECT_LE(launches, limit) << structure;
    EXPECT_EQ(waits, 1) << structure;  // for the gradient's norm
  }
}

TEST_F(StepCounts, FactorizingABatchAddsOnlyTheLibrarysCallsForEachMatrix) {
  const auto launches_for = [&](int64_t matrices) {
    const Tensor a = random_tensor(gpu, {matrices, 4, 4}, 1);
    return launches_of([&] { gpu.orthogonal_factor(empty_like(a), a); });
  };
  EXPECT_EQ(launches_for(9) - launches_for(2), 7 * 2);
}

// The emulated clock advances by a microsecond with each launch.
TEST_F(StepCounts, AProfilerTimesTheGpuAndWaitsOnlyForItsResult) {
  const Tensor x = Tensor::empty(gpu, {4});
  Profiler profiler(gpu);
  for (const int launches : {3, 1}) {
    const auto work = [&] {
      const Span outer("outer");
      fill(x, 1);
      const Span inner("inner");
      for (int i = 0; i < launches; ++i) fill(x, 2);
    };
    EXPECT_EQ(count(&Counters::host_syncs, work), 0);
    const std::vector<SpanEvent> events = profiler.take_events();
    ASSERT_GE(events.size(), 2);
    EXPECT_EQ(events[0].start, 0);
    EXPECT_NEAR(events[0].end, (1 + launches) * 1e-6, 1e-12);
    EXPECT_NEAR(events.back().end, events[0].end, 1e-12);
    EXPECT_NEAR(events[1].start, 1e-6, 1e-12);
  }
}

}  // namespace
}  // namespace lathe::emulator
