// When the host waits for the GPU. Each wait leaves the GPU idle until more work is queued.
#include <fmt/core.h>

#include "model/transformer.h"
#include "optim/optimizer.h"
#include "runtime/config/yaml.h"
#include "runtime/profile.h"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"
#include "tests/emulator/fast_path_test.h"
#include "tests/support/random_tensor.h"

namespace lathe::emulator {
namespace {

using Waits = FastPathTest;

TEST_F(Waits, AStepWaitsOnlyForTheGradientsNorm) {
  for (const char* keys :
       {"arch: gpt2", "arch: qwen3_moe, kv_heads: 1, hidden: 64, moe: {experts: 4, top_k: 2, z_loss: 1e-3}"}) {
    Section section(parse_yaml(fmt::format("{{vocab_size: 64, layers: 1, dim: 128, heads: 4, {}}}", keys), "test"));
    Weights weights;
    const Transformer model(read_model_config(section, {.vocab_size = {}, .seq_len = 32}), weights);
    weights.allocate(gpu, {.compute = DType::bf16});
    weights.initialize(1);
    Optimizer optimizer(parse_optimizer_config("{name: adamw}"), weights, 1);
    const Tensor tokens = random_ids(gpu, {8, 32}, 64, 1);
    const auto step = [&] {
      Tape tape;
      tape.promise_backward();
      tape.backward(model.objective(tokens, tokens).total);
      optimizer.step({.grad_clip = 1});
    };
    step();  // the fast paths' self-tests wait too
    EXPECT_EQ(count(&Counters::host_syncs, step), 1) << keys;
  }
}

// The emulated clock advances by a microsecond with each launch.
TEST_F(Waits, AProfilerTimesTheGpuAndWaitsOnlyForItsResult) {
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
