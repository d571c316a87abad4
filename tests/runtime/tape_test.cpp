// The tape's promises to the store and to the allocator.
#include "runtime/tape.h"

#include <gtest/gtest.h>

#include <cmath>

#include "runtime/device.h"
#include "runtime/local_store.h"
#include "runtime/ops/block.h"
#include "runtime/ops/general.h"
#include "runtime/ops/layers.h"
#include "runtime/tensor_math.h"
#include "tests/support/compare.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

Device& cpu() { return open_device(DeviceKind::cpu); }

// Writes down what it is told, and refuses a weight whose block is not acquired.
class LoggingStore : public LocalStore {
 public:
  LoggingStore(const Registry& registry, std::string& log)
      : LocalStore(registry, cpu(), {}), registry_(registry), log_(log) {}

  Tensor value(int buffer) override {
    const int block = registry_.buffers()[buffer].block;
    EXPECT_TRUE(block == Registry::kResidentBlock || block == acquired_) << "buffer " << buffer;
    return LocalStore::value(buffer);
  }
  void acquire(int block, Pass pass) override {
    log_ += "[" + std::to_string(acquired_ = block) + (pass == Pass::forward ? "> " : "< ");
  }
  void release(int /*block*/) override {
    log_ += "] ";
    acquired_ = -1;
  }
  void gradient_ready(int buffer) override { log_ += registry_.params()[buffer].name + " "; }

 private:
  const Registry& registry_;
  std::string& log_;
  int acquired_ = -1;
};

std::string events(bool recompute) {
  Weights weights;
  const Param tied = weights.resident_block().add({.name = "tied", .shape = {4, 4}});
  const ParamBlock first = weights.add_block("first");
  const ParamBlock second = weights.add_block("second");
  const Param a = first.add({.name = "a", .shape = {4, 4}});
  const Param b = second.add({.name = "b", .shape = {4, 4}});
  std::string log;
  weights.attach(std::make_unique<LoggingStore>(weights.registry(), log));

  const auto run = [&](const ParamBlock& block, const BlockFunction& body, const Tensor& x) {
    return run_branching_block(block, [body](const Tensor& in) { return std::vector{body(in)}; }, x, recompute)[0];
  };
  Tape tape;
  Tensor x = linear(Tensor::zeros(cpu(), {1, 4}), tied);
  x = run(first, [&](const Tensor& in) { return linear(linear(in, a), a); }, x);
  x = run(second, [&](const Tensor& in) { return linear(in, b); }, x);
  log += "| ";
  tape.backward(sum(linear(x, tied)));
  return log;
}

TEST(Tape, PartialSumsReachTheNextOpUnlessTheGradientIsAddedTo) {
  for (const int uses : {1, 2}) {
    Tape tape;
    const Tensor x = tape.watch(Tensor::zeros(cpu(), {3, 2}));
    Tensor y = empty_like(x);
    record({&x}, {}, {&y}, [uses](Backward& pass) {
      const Tensor dy = pass.take();
      for (int use = 0; use < uses; ++use) pass.give_summed(0, {dy, reduced(dy, Reduction::sum, 0)});
    });
    tape.backward(y, random_tensor(cpu(), {3, 2}, 1));
    EXPECT_EQ(static_cast<bool>(tape.summed_gradient(x).partial_sums), uses == 1);
  }
}

TEST(Tape, AcquiresBlocksBothWaysAndReportsEachGradientAfterItsLastUse) {
  EXPECT_EQ(events(false), "[1> ] [2> ] | [2< b ] [1< a ] tied ");
  EXPECT_EQ(events(true), events(false));
}

TEST(Tape, FreesSavedActivationsAsBackwardPassesThem) {
  const auto in_use = [] { return cpu().allocator().stats().bytes_in_use; };
  const int64_t each = 1 << 16;
  const int64_t at_start = in_use();
  int64_t halfway = 0;
  Tape tape;
  Tensor x = tape.watch(Tensor::zeros(cpu(), {each / 4}));
  for (int layer = 0; layer < 20; ++layer) {
    if (layer == 10) tape.on_backward([&] { halfway = in_use(); });
    x = activate(x, Activation::gelu);
  }
  const Tensor loss = sum(x);
  x = {};
  EXPECT_EQ((in_use() - at_start) / each, 20);
  tape.backward(loss);
  EXPECT_EQ((halfway - at_start) / each, 11) << "ten saved inputs and one gradient";
}

TEST(Tape, AnUnusedParameterGetsZeroRatherThanLastStepsGradient) {
  Weights weights;
  const Param p = weights.resident_block().add({.name = "p", .shape = {2}});
  weights.allocate(cpu());
  {
    Tape tape(0.25f);
    tape.backward(sum(use(p)));
  }
  weights.store().finish_gradients();
  EXPECT_EQ(weights.store().shards()[0].grad.to_floats(), (std::vector<float>{0.25f, 0.25f}));
  weights.store().finish_gradients();
  EXPECT_EQ(weights.store().shards()[0].grad.to_floats(), (std::vector<float>{0, 0}));
}

TEST(Tape, AHeadLossMayBeAddedToButNotScaledOrLeftOut) {
  Weights weights;
  const Param head = weights.resident_block().add({.name = "head", .shape = {3, 2}});
  weights.allocate(cpu());
  const auto run = [&](const std::function<Tensor(const Tensor&, const Tensor&)>& combine) {
    Tape tape;
    tape.promise_backward();
    const Tensor x = tape.watch(random_tensor(cpu(), {4, 2}, 1));
    tape.backward(combine(head_loss(x, head, random_ids(cpu(), {4}, 3, 1), 3), sum(x)));
    return tape.gradient(x).to_floats();
  };
  EXPECT_EQ(run([](const Tensor& loss, const Tensor& other) { return loss + other * 2.0f; }), std::vector(8, 2.0f));
  EXPECT_THROW(run([](const Tensor& loss, const Tensor& other) { return loss * 2.0f + other; }), std::invalid_argument);
  EXPECT_THROW(run([](const Tensor& /*loss*/, const Tensor& other) { return other; }), std::invalid_argument);
}

TEST(Tape, OneThatIsNeverRunLeavesNothingInTheHeadsGradient) {
  Weights weights;
  const Param head = weights.resident_block().add({.name = "head", .shape = {3, 2}, .init = {.std = 1}});
  weights.allocate(cpu());
  weights.initialize(1);
  const auto loss_of = [&](uint64_t seed) {
    return head_loss(random_tensor(cpu(), {4, 2}, seed), head, random_ids(cpu(), {4}, 3, seed), 3);
  };
  const auto gradient = [&](bool with_idle_tapes) {
    for (const uint64_t seed : {1, 2}) {
      const Tape idle;
      if (with_idle_tapes) loss_of(7);
      Tape tape;
      if (!with_idle_tapes) tape.promise_backward();
      tape.backward(loss_of(seed));
    }
    weights.store().finish_gradients();
    return weights.store().shards()[0].grad.to_floats();
  };
  const std::vector<float> expected = gradient(false);
  EXPECT_TRUE(is_close(gradient(true), expected, 1e-6));
  const Tape idle;
  loss_of(7);
  weights.store().finish_gradients();
  EXPECT_EQ(weights.store().shards()[0].grad.to_floats(), std::vector(6, 0.0f));
}

// As a pipeline does: all forward passes first, and then the backward passes, oldest first.
TEST(Tape, CanBeKeptAndRunLaterOrDropped) {
  Weights weights;
  const Param p = weights.resident_block().add({.name = "p", .shape = {2}, .init = {.mean = 1}});
  weights.allocate(cpu());
  weights.initialize(1);
  std::vector<Tape> tapes;
  std::vector<Tensor> losses;
  for (const float factor : {1.0f, 10.0f, 100.0f}) {
    tapes.emplace_back();
    losses.push_back(sum(use(p) * use(p) * factor));
    tapes.back().stop_recording();
  }
  EXPECT_EQ(Tape::active(), nullptr);
  tapes.erase(tapes.begin() + 1);
  tapes[0].backward(losses[0]);
  tapes[1].backward(losses[2]);
  weights.store().finish_gradients();
  EXPECT_EQ(weights.store().shards()[0].grad.to_floats(), (std::vector<float>{202, 202}));
}

TEST(Tape, GoesOnRecordingWhenItIsMovedOrAnOlderOneEnds) {
  auto older = std::make_unique<Tape>();
  Tape first;
  const Tensor x = first.watch(Tensor::from_floats(cpu(), {1}, std::vector{3.0f}));
  const Tensor square = x * x;
  Tape moved = std::move(first);
  older.reset();
  moved.backward(sum(square * x));
  EXPECT_EQ(moved.gradient(x).item(), 27);
}

// The loss is the sum of the view's elements, each times its number.
TEST(Tape, ViewsAndCopiesCarryTheGradient) {
  const auto gradient = [](const std::function<Tensor(const Tensor&)>& view_of) {
    Tape tape;
    const Tensor x = tape.watch(Tensor::zeros(cpu(), {2, 3}));
    const Tensor view = view_of(x);
    tape.backward(sum(view * arange(cpu(), view.numel()).reshaped(view.shape())));
    return tape.gradient(x).to_floats();
  };
  using Floats = std::vector<float>;
  EXPECT_EQ(gradient([](const Tensor& x) { return x.reshaped({3, 1, 2}).rows(); }), (Floats{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(gradient([](const Tensor& x) { return x.transposed(); }), (Floats{0, 2, 4, 1, 3, 5}));
  EXPECT_EQ(gradient([](const Tensor& x) { return x.sliced(1, 1, 3); }), (Floats{0, 0, 1, 0, 2, 3}));
  EXPECT_EQ(gradient([](const Tensor& x) { return x.transposed().at(2) + x.at(0).at(1); }), (Floats{0, 1, 0, 0, 0, 1}));
  EXPECT_EQ(gradient([](const Tensor& x) { return x.expanded({2, 2, 3}); }), (Floats{6, 8, 10, 12, 14, 16}));
  EXPECT_EQ(gradient([](const Tensor& x) { return contiguous(x.transposed()).reshaped({6}); }),
            (Floats{0, 2, 4, 1, 3, 5}));
  EXPECT_EQ(gradient([](const Tensor& x) { return cloned(x); }), (Floats{0, 1, 2, 3, 4, 5}));
  EXPECT_THROW(gradient([](const Tensor& x) { return x.strided({2}, {4}); }), std::invalid_argument);
}

TEST(Tape, OpsLeaveATensorThatSomeoneElseHoldsAlone) {
  const HeadLayout layout{1, 1, 2};
  const Tensor held = random_tensor(cpu(), {1, 3, 6}, 1);
  const Tensor seed = random_tensor(cpu(), {1, 3, 6}, 2);
  Tape tape;
  const Tensor x = tape.watch(held);
  tape.backward(rope(x, layout, rope_table(cpu(), 3, 2, 10)) + activate(x, Activation::gelu), seed);
  EXPECT_TRUE(same_bits(held.to_floats(), random_floats(18, 1)));
  EXPECT_TRUE(same_bits(seed.to_floats(), random_floats(18, 2)));
}

TEST(Tape, RunsOnce) {
  Tape tape;
  const Tensor loss = sum(tape.watch(Tensor::zeros(cpu(), {2})));
  tape.backward(loss);
  EXPECT_THROW(tape.backward(loss), std::invalid_argument);
}

TEST(Registry, StacksPartsAndPadsWithoutCountingThePadding) {
  Registry registry;
  registry.add_buffer(0, {{.name = "q", .shape = {4, 3}, .heads = 2}, {.name = "k", .shape = {2, 3}}}, 8);
  EXPECT_EQ(registry.buffers()[0].shape, (Shape{8, 3}));
  EXPECT_EQ(registry.params()[1].offset, 12);
  EXPECT_EQ(registry.parameter_count(), 18);
  EXPECT_THROW(registry.add_buffer(0, {{.name = "q", .shape = {1}}}), std::invalid_argument);
  EXPECT_THROW(registry.add_buffer(0, {{.name = "a", .shape = {2, 3}}, {.name = "b", .shape = {2, 4}}}),
               std::invalid_argument);
  EXPECT_THROW(registry.add_buffer(0, {{.name = "c", .shape = {4, 3}, .heads = 3}}), std::invalid_argument);
}

TEST(Registry, AnySliceCanBeInitializedAlone) {
  const ParamInfo param{.name = "w", .shape = {100000}, .init = {.mean = 1, .std = 0.5f}};
  std::vector<float> whole(100000);
  std::vector<float> part(10);
  initial_values(param, 7, 0, whole);
  initial_values(param, 7, 70001, part);
  EXPECT_TRUE(same_bits(part, {whole.begin() + 70001, whole.begin() + 70011}));
  EXPECT_NEAR(norm_of(difference(whole, std::vector(100000, 1.0f))) / std::sqrt(100000), 0.5, 0.005);
}

}  // namespace
}  // namespace lathe
