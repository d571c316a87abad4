// Whole training steps on each device, against the reference loops.
#include "model/transformer.h"
#include "optim/optimizer.h"
#include "runtime/config/yaml.h"
#include "runtime/tape.h"
#include "tests/support/compare.h"
#include "tests/support/devices.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

struct TrainingRun {
  std::vector<float> losses;
  std::vector<float> gradients;  // of the first step
  std::vector<float> changes;    // of the weights, over all steps
};

std::vector<float> flatten(const Weights& weights, const Tensor Shard::* part) {
  std::vector<float> all;
  for (const Shard& shard : weights.store().shards()) {
    const std::vector<float> values = (shard.*part).to_floats();
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

ModelConfig small_config(const std::string& changes) {
  ConfigNode node = parse_yaml("{vocab_size: 50, layers: 2, dim: 32, hidden: 48, init_std: 0.1}", "test");
  merge_config(node, parse_yaml("{" + changes + "}", "test"));
  Section keys(node);
  return read_model_config(keys, {.vocab_size = {}, .seq_len = 24});
}

// Three steps of two micro-batches.
TrainingRun train(Device& device, const std::string& model_keys, const std::string& rule, Precision precision,
                  bool recompute) {
  Weights weights;
  Transformer model(small_config(model_keys), weights);
  model.set_recompute(recompute);
  weights.allocate(device, precision);
  weights.initialize(1);
  Optimizer optimizer(parse_optimizer_config(rule), weights, 1);

  TrainingRun run;
  const std::vector<float> initial = flatten(weights, &Shard::master);
  for (int step = 0; step < 3; ++step) {
    for (int micro_batch = 0; micro_batch < 2; ++micro_batch) {
      const int seed = 2 * step + micro_batch;
      Tape tape(0.5f);
      const Tensor loss =
          model.objective(random_ids(device, {2, 20}, 50, seed), random_ids(device, {2, 20}, 10, 100 + seed)).total;
      tape.backward(loss);
      run.losses.push_back(loss.item());
    }
    if (step == 0) run.gradients = flatten(weights, &Shard::grad);
    optimizer.step({.grad_clip = 1});
  }
  run.changes = difference(flatten(weights, &Shard::master), initial);
  return run;
}

class Training : public DeviceTest {
 protected:
  // A large eps keeps gradients that are zero but for rounding, such as a key bias's, from being blown up.
  static constexpr const char* kAdamW = "{name: adamw, lr: 0.01, eps: 1e-3}";
  static constexpr const char* kMuon = "{name: muon, ns_precision: fp32, fallback: {lr: 0.01, eps: 1e-3}}";

  // Rounding to bf16 changes some tokens' experts, so a mixture is held to it only if `in_bf16_too`.
  static void expect_match(const std::string& model_keys, const std::string& rule, bool in_bf16_too = true) {
    const TrainingRun expected = train(reference(), model_keys, rule, {DType::f32}, false);
    const TrainingRun got = train(device(), model_keys, rule, {DType::f32}, false);
    EXPECT_TRUE(is_close(got.losses, expected.losses, 1e-5));
    EXPECT_TRUE(is_close(got.gradients, expected.gradients, 1e-5));
    EXPECT_TRUE(is_close(got.changes, expected.changes, 1e-3));
    if (!in_bf16_too) return;

    const TrainingRun narrow = train(device(), model_keys, rule, {DType::bf16}, false);
    EXPECT_TRUE(is_close(narrow.losses, expected.losses, 3e-3));
    EXPECT_TRUE(is_close(narrow.gradients, expected.gradients, 3e-2));
    EXPECT_LT(norm_of(difference(narrow.changes, expected.changes)), 0.15 * norm_of(expected.changes));
  }
};

TEST_P(Training, Gpt2WithAdamWMatchesTheReference) { expect_match("arch: gpt2, heads: 4", kAdamW); }

TEST_P(Training, LlamaWithMuonMatchesTheReference) { expect_match("arch: llama, heads: 1", kMuon); }

TEST_P(Training, Qwen3WithGroupedQueriesMatchesTheReference) {
  expect_match("arch: qwen3, heads: 2, kv_heads: 1, head_dim: 64, tie_embeddings: true", kAdamW);
}

TEST_P(Training, AMixtureOfExpertsMatchesTheReference) {
  expect_match("arch: mixtral, heads: 1, moe: {experts: 5, z_loss: 0.01, aux_loss: 0.1}", kMuon, false);
  expect_match("arch: qwen3_moe, heads: 1, moe: {experts: 3, top_k: 3, scores: sigmoid, shared_experts: 1}", kAdamW);
}

constexpr const char* kDeepSeek =
    "arch: deepseek_v3, heads: 2, value_dim: 8, latent: {query_rank: 12}, mtp: {layers: 2}, "
    "moe: {experts: 6, top_k: 2, groups: 3, top_groups: 2, dense_layers: 1}";
constexpr const char* kLlama4 =
    "arch: llama4, heads: 2, chunk: 4, rope_layers: [1, 0], local_layers: [1, 0], query_growth: {every: 3}, moe: "
    "{experts: 3}";

TEST_P(Training, TheLaterFamiliesMatchTheReference) {
  expect_match("arch: gemma3, heads: 2, window: 5, local_layers: [1, 0], logit_cap: 3, z_loss: 0.01", kAdamW);
  expect_match("arch: nanogpt, heads: 2, init_std: null", kAdamW);
  expect_match(kDeepSeek, kMuon, false);
  expect_match(kLlama4, kAdamW, false);
}

// Rounding to 4 bits puts errors of a few percent into each product.
TEST_P(Training, Fp8StaysNearBf16AndRecomputesItsBits) {
  for (const char* keys : {"arch: gpt2, heads: 1", "arch: qwen3_moe, heads: 1, moe: {experts: 2, top_k: 2}"}) {
    const TrainingRun wide = train(reference(), keys, kAdamW, {DType::bf16}, false);
    const TrainingRun got = train(device(), keys, kAdamW, {.compute = DType::bf16, .fp8 = true}, false);
    const double error = norm_of(difference(got.gradients, wide.gradients)) / norm_of(wide.gradients);
    EXPECT_GT(error, 0.03) << keys;
    EXPECT_LT(error, 0.2) << keys;
    EXPECT_TRUE(is_close(got.losses, wide.losses, 1e-2)) << keys;
    EXPECT_TRUE(
        same_bits(train(device(), keys, kAdamW, {.compute = DType::bf16, .fp8 = true}, true).changes, got.changes));
  }
}

TEST(Fp8Weights, AreTheBlocksMatricesButNotTheRouter) {
  Weights weights;
  const Transformer model(small_config(kDeepSeek), weights);
  weights.allocate(open_device(DeviceKind::reference), {.compute = DType::bf16, .fp8 = true});
  for (const ParamInfo& param : weights.registry().params()) {
    if (!param.is_matrix()) continue;
    const auto has = [&](const char* part) { return param.name.find(part) != std::string::npos; };
    EXPECT_EQ(Param(weights, param.buffer).is_fp8(), !has("embedding") && !has("head.") && !has("router"))
        << param.name;
  }
}

TEST_P(Training, RecomputationChangesNoBit) {
  for (const char* keys :
       {"arch: qwen3_moe, heads: 1, moe: {experts: 4, top_k: 2, dense_layers: 1, z_loss: 0.1}", kDeepSeek}) {
    const auto run = [&](bool recompute) { return train(device(), keys, kAdamW, {DType::bf16}, recompute); };
    EXPECT_TRUE(same_bits(run(true).changes, run(false).changes)) << keys;
  }
}

// With rows enough to fill a GPU, its norm and GELU kernels start on the biases' gradients.
TEST_P(Training, BiasesGetTheirGradientsInALargeBatchWithOrWithoutRecomputation) {
  const int64_t sequences = emulated() || GetParam() != DeviceKind::cuda ? 65 : 5000;
  const auto bias_gradients = [&](Device& on, bool recompute) {
    Weights weights;
    Transformer model(small_config("arch: gpt2, heads: 1"), weights);
    model.set_recompute(recompute);
    weights.allocate(on);
    weights.initialize(1);
    for (const int seed : {1, 2}) {
      Tape tape;
      tape.backward(model.loss(random_ids(on, {sequences, 4}, 50, seed), random_ids(on, {sequences, 4}, 10, 9)));
    }
    std::vector<float> all;
    for (const Shard& shard : weights.store().shards()) {
      if (weights.registry().params()[shard.param].role != Role::bias) continue;
      std::ranges::copy(shard.grad.to_floats(), std::back_inserter(all));
    }
    return all;
  };
  const std::vector<float> got = bias_gradients(device(), false);
  EXPECT_TRUE(is_close(got, bias_gradients(reference(), false), 2e-5));
  EXPECT_TRUE(same_bits(bias_gradients(device(), true), got));
}

TEST_P(Training, TheKvCacheGivesTheLogitsOfAFullPass) {
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const char* arch :
         {"arch: gpt2", "arch: qwen3_moe, kv_heads: 2, moe: {experts: 2, top_k: 2}",
          "arch: gemma3, window: 3, local_layers: [1, 0], value_dim: 5, attention_scale: 0.7, logit_cap: 2",
          "arch: olmo2, latent: {}, chunk: 3, rope_layers: [1, 0], query_growth: {every: 2, scale: 1}"}) {
      Weights weights;
      const Transformer model(small_config(std::string(arch) + ", heads: 4"), weights);
      weights.allocate(device(), {.compute = type});
      weights.initialize(1);
      const std::vector<int32_t> ids = random_ids(device(), {2, 9}, 50, 1).to_ints();
      const Tensor logits = model.logits(Tensor::from_ints(device(), {2, 9}, ids));

      KvCache cache;
      for (const int64_t count : {3, 1, 4, 1}) {
        std::vector<int32_t> next;
        for (const int64_t row : {0, 9}) std::copy_n(&ids[row + cache.length()], count, std::back_inserter(next));
        const Tensor got = model.next_token_logits(Tensor::from_ints(device(), {2, count}, next), cache);
        EXPECT_TRUE(is_close(got.to_floats(), logits.sliced(1, cache.length() - 1, cache.length()).to_floats(),
                             type == DType::f32 ? 1e-5 : 2e-2))
            << arch << " at " << cache.length();
      }
    }
  }
}

LATHE_ON_EVERY_DEVICE(Training);

}  // namespace
}  // namespace lathe
