// What only the emulator can see or bring about: waits, launches, work done, and libraries that decline or fail.
#include <numeric>

#include "model/transformer.h"
#include "optim/element/sums.h"
#include "optim/optimizer.h"
#include "optim/rule.h"
#include "optim/segment.h"
#include "runtime/base/error.h"
#include "runtime/cuda/driver/staging.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"
#include "tests/emulator/emulator_test.h"
#include "tests/support/compare.h"
#include "tests/support/random_tensor.h"

namespace lathe::emulator {
namespace {

using BackEnd = EmulatorTest;

ModelConfig small_model(int64_t layers) {
  return {.vocab_size = 50, .layers = layers, .dim = 32, .heads = 2, .kv_heads = 1, .head_dim = 32, .hidden = 16};
}

struct Trainee {
  Trainee(Device& device, const ModelConfig& config, DType type) : model(config, weights) {
    weights.allocate(device, {.compute = type});
    weights.initialize(1);
  }

  void run_micro_batch() const {
    const Tensor tokens = random_ids(model.device(), {2, 8}, 50, 1);
    Tape tape;
    tape.backward(model.objective(tokens, tokens).total);
  }

  Weights weights;
  Transformer model;
};

TEST_F(BackEnd, AMicroBatchNeverWaitsForTheGpuAndPlansEachMatmulOnce) {
  ModelConfig gpt2 = small_model(1);
  gpt2.norm = NormKind::layer;
  gpt2.positions = Positions::learned;
  gpt2.activation = Activation::gelu;
  gpt2.bias = gpt2.tie_embeddings = true;
  ModelConfig qwen3 = small_model(1);
  qwen3.qk_norm = true;
  ModelConfig moe = small_model(1);
  moe.moe = {.experts = 4, .z_loss = 0.1f, .bias_rate = 0.1f};
  for (const auto& [config, type] : {std::pair{gpt2, DType::bf16}, {qwen3, DType::f32}, {moe, DType::bf16}}) {
    const Trainee trainee(gpu, config, type);
    trainee.run_micro_batch();  // the first runs the self-tests
    EXPECT_EQ(count(&Counters::host_syncs, [&] { trainee.run_micro_batch(); }), 0);
    EXPECT_EQ(count(&Counters::heuristic_queries, [&] { trainee.run_micro_batch(); }), 0);
  }
  EXPECT_EQ(count(&Counters::host_syncs, [&] { Tensor::zeros(gpu, {1}).item(); }), 1);
}

TEST_F(BackEnd, AnOptimizerStepWaitsOnceAndItsLaunchesDoNotGrowWithTheLayers) {
  for (const RuleInfo& rule : rule_catalog()) {
    if (rule.name == "dion") continue;  // its maths has a QR decomposition of each matrix in every step
    const auto launches_with = [&](int64_t layers) {
      Trainee trainee(gpu, small_model(layers), DType::bf16);
      Optimizer optimizer(parse_optimizer_config("{name: " + rule.name + "}"), trainee.weights, 1);
      trainee.run_micro_batch();
      optimizer.step();  // the first one may factorize, a matrix at a time
      trainee.run_micro_batch();
      int64_t launches = 0;
      const auto step = [&] { launches = count(&Counters::launches, [&] { EXPECT_FALSE(optimizer.step().skipped); }); };
      // These two also ask, for each of the five shapes, which matrices still lack a projection.
      const bool projects = rule.name == "galore" || rule.name == "fira";
      // A rule that estimates its learning rate needs sums over all its parameters, which the host adds up.
      EXPECT_EQ(count(&Counters::host_syncs, step), (projects ? 6 : 1) + (rule.traits.estimates_lr ? 1 : 0))
          << rule.name;
      return launches;
    };
    EXPECT_EQ(launches_with(3), launches_with(1)) << rule.name;
  }
}

TEST_F(BackEnd, APassOverNoParametersIsNoError) {
  const SegmentTable nothing(gpu, {});
  Weights weights;
  weights.allocate(gpu);
  EXPECT_TRUE(squared_norms(nothing, weights.store(), false).empty());
}

TEST_F(BackEnd, UploadsWaitOnlyWhenTheRingIsFull) {
  constexpr int64_t kRingInts = cuda::StagingRing::kChunks * cuda::StagingRing::kChunkBytes / 4;
  std::vector<int32_t> values(kRingInts + 1000);
  std::iota(values.begin(), values.end(), 0);
  Tensor whole;
  const auto upload = [&](int64_t size) { whole = Tensor::from_ints(gpu, {size}, std::span(values).first(size)); };
  gpu.synchronize();
  EXPECT_EQ(count(&Counters::host_syncs, [&] { upload(kRingInts / 2); }), 0);
  EXPECT_EQ(count(&Counters::host_syncs, [&] { upload(std::ssize(values)); }), 1);
  EXPECT_TRUE(whole.to_ints() == values);
}

TEST_F(BackEnd, RunningOutOfMemoryIsBadInput) { EXPECT_THROW(Tensor::empty(gpu, {kMemoryBytes}), OutOfMemory); }

TEST_F(BackEnd, ABiasIsAddedSeparatelyOnlyIfTheLibraryDeclinesIt) {
  ASSERT_TRUE(cuda::may_use(cuda::FastPath::bias_epilogue, {4, 4}));
  for (const int64_t rows : {29, 31}) {  // sizes that no plan is cached for
    settings().has_bias_epilogue = rows == 29;
    const Tensor ones = Tensor::from_floats(gpu, {rows, 1}, std::vector<float>(rows, 1));
    const Tensor bias = Tensor::from_floats(gpu, {1}, std::vector<float>{10});
    Tensor y;
    const int64_t launches =
        count(&Counters::launches, [&] { y = product(ones, ones.sliced(0, 0, 1), {.bias = bias}); });
    EXPECT_EQ(launches, settings().has_bias_epilogue ? 1 : 2);
    EXPECT_EQ(y.to_floats(), std::vector<float>(rows, 11));
  }
}

TEST_F(BackEnd, ALargeSymmetricMatmulSkipsMostOfOneTriangle) {
  ASSERT_TRUE(cuda::may_use(cuda::FastPath::symmetric_panels, {4}));
  const Tensor x = random_tensor(gpu, {768, 2}, 1);
  const int64_t work = count(&Counters::multiply_adds, [&] { product(x, x.transposed(), {.symmetric = true}); });
  EXPECT_EQ(work, 768 * 768 * 2 * 2 / 3);  // 6 of 9 tiles
  // On the tensor cores, so shallow a matmul costs less than the mirroring.
  const Tensor y = contiguous(x, DType::bf16);
  EXPECT_EQ(count(&Counters::launches, [&] { product(y, y.transposed(), {.symmetric = true}); }), 1);
}

TEST_F(BackEnd, AFailedFactorizationIsRetriedInFp64AndNeverPublished) {
  const Tensor x = random_tensor(gpu, {2, 4, 4}, 1, DType::f32, 0.2f);
  const Tensor s = product(x, x.transposed());
  for (const auto factorize : {&Device::eigenvectors, &Device::orthogonal_factor}) {
    const auto squared_result = [&](int failures, const std::vector<Factorized>& expected) {
      const Tensor q = Tensor::zeros(gpu, s.shape());
      settings().failing_factorizations = failures;
      EXPECT_EQ((gpu.*factorize)(q, s), expected);
      multiply_into(q, q, q);  // the columns' signs are arbitrary
      return q.to_floats();
    };
    std::vector<float> expected = squared_result(0, {Factorized::in_fp32, Factorized::in_fp32});
    EXPECT_TRUE(is_close(squared_result(1, {Factorized::in_fp64, Factorized::in_fp32}), expected, 1e-4));
    std::fill_n(expected.begin(), 16, 0);
    EXPECT_TRUE(is_close(squared_result(3, {Factorized::failed, Factorized::in_fp64}), expected, 1e-4));
  }
}

}  // namespace
}  // namespace lathe::emulator
