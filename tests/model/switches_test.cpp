// The switches that no Hugging Face family has, against the maths, and what is refused of all.
#include <gtest/gtest.h>

#include <cmath>

#include "runtime/gradcheck.h"
#include "runtime/tensor_math.h"
#include "tests/model/small_model.h"
#include "tests/support/compare.h"
#include "tests/support/random_tensor.h"

namespace lathe::model_test {
namespace {

Tensor ids(const std::vector<int32_t>& values) { return Tensor::from_ints(cpu(), {1, std::ssize(values)}, values); }

double log_sum_of(const Tensor& row) {
  double sum = 0;
  for (const float z : row.to_floats()) sum += std::exp(z);
  return std::log(sum);
}

Tensor weight_of(SmallModel& small, const std::string& name) {
  for (const Shard& shard : small.weights.store().shards()) {
    const ParamInfo& param = small.weights.registry().params()[shard.param];
    if (param.name == name) return shard.master.reshaped(param.shape);
  }
  throw std::out_of_range(name);
}

TEST(Switches, EachChangesTheObjectiveAndHasTheGradientOfFiniteDifferences) {
  const std::vector inputs{random_ids(cpu(), {2, 6}, 19, 1), random_ids(cpu(), {2, 6}, 19, 2)};
  const float plain = SmallModel("").model.objective(inputs[0], inputs[1]).total.item();
  for (const char* keys : {"norm_place: post",
                           "norm_place: both, norm_offset: true",
                           "parallel_residual: true",
                           "activation: geglu",
                           "activation: gelu_exact",
                           "qk_norm: true, qk_norm_kind: whole",
                           "qk_norm: true, qk_norm_kind: plain, qk_norm_layers: [0, 1]",
                           "attention_scale: 1",
                           "window: 2",
                           "chunk: 4",
                           "value_dim: 3",
                           "rope_dim: 2",
                           "local_rope_theta: 3",
                           "rope_layers: [0, 1], query_growth: {every: 2}",
                           "rope_scaling: {kind: yarn}",
                           "embedding_scale: 2",
                           "embedding_norm: true",
                           "logit_cap: 2, head_bias: true",
                           "z_loss: 0.1",
                           "latent: {query_rank: 6}",
                           "mtp: {layers: 2}",
                           "base_dim: 8",
                           "base_layers: 1"}) {
    SmallModel small(keys);
    const auto total = [&](const std::vector<Tensor>& x) { return small.model.objective(x[0], x[1]).total; };
    EXPECT_NE(total(inputs).item(), plain) << keys;
    const GradcheckResult result = gradcheck(total, inputs, &small.weights, {.step = 4e-3f, .samples = 3});
    EXPECT_TRUE(result.passed) << keys << ": " << result.worst;
  }
}

TEST(Switches, TheCapsAndTheZLossFollowTheirFormulas) {
  const Tensor tokens = ids({3, 1, 4});
  const std::vector<float> plain = SmallModel("").model.logits(tokens).to_floats();
  for (const std::string kind : {"tanh", "sqrt"}) {
    const SmallModel small("logit_cap: 2, z_loss: 0.25, logit_cap_kind: " + kind);
    std::vector<float> capped = plain;
    for (float& z : capped) z = kind == "tanh" ? 2 * std::tanh(z / 2) : 2 * z / std::sqrt(z * z + 4);
    const Tensor logits = small.model.logits(tokens);
    EXPECT_TRUE(is_close(logits.to_floats(), capped, 1e-6));

    double loss = 0;
    double z = 0;
    for (int t = 0; t < 3; ++t) {
      const double log_sum = log_sum_of(logits.at(0).at(t));
      loss += (log_sum - logits.at(0).at(t).at(7).item()) / 3;
      z += log_sum * log_sum / 3;
    }
    const Objective objective = small.model.objective(tokens, ids({7, 7, 7}));
    EXPECT_NEAR(objective.cross_entropy.item(), loss, 1e-5);
    EXPECT_NEAR(objective.head_z.item(), z, 1e-4);
    EXPECT_NEAR(objective.total.item(), loss + 0.25 * z, 1e-4);
    EXPECT_NEAR(small.model.loss(tokens, ids({7, 7, 7})).item(), loss, 1e-5) << "validation has no z-loss";
  }
}

// With zero_init every block is the identity. P = [I, 0] then makes depth k's logits head N(embedding(token i + k)),
// and those are the model's own logits at position i + k.
TEST(Switches, EachMultiTokenLayerReadsAndPredictsOneTokenFurtherAhead) {
  SmallModel small("zero_init: true, tie_embeddings: true, norm_eps: 1e-12, mtp: {layers: 2, weight: 0.5}");
  std::vector<float> left(16 * 32);
  for (int i = 0; i < 16; ++i) left[i * 32 + i] = 1;
  for (const char* name : {"mtp.0.projection.weight", "mtp.1.projection.weight"}) {
    copy_into(weight_of(small, name), Tensor::from_floats(cpu(), {16, 32}, left));
  }
  const Tensor tokens = ids({3, 1, 4, 15, 9}), targets = ids({1, 4, 15, 9, 2});
  const std::vector<float> own = small.model.token_losses(tokens, targets).to_floats();
  const double second = own[2] + own[3] + own[4];
  const double mtp = (own[1] + second + second) / (2 * 5);
  const Objective objective = small.model.objective(tokens, targets);
  EXPECT_NEAR(objective.mtp.item(), mtp, 1e-5);
  EXPECT_NEAR(objective.total.item(), small.model.loss(tokens, targets).item() + 0.5 * mtp, 1e-5);
}

TEST(Switches, TheLargestLogitIsTakenOverTheKeysThatTheMaskShows) {
  // Two heads of size 1. The queries are 1 and -1, and both heads' keys are 5, 1, 2, 3.
  const Tensor qkv =
      Tensor::from_floats(cpu(), {1, 4, 4}, std::vector<float>{-1, -1, 5, 0, 1, -1, 1, 0, 1, -1, 2, 0, 1, -1, 3, 0});
  const Tensor largest = Tensor::empty(cpu(), {2});
  causal_attention(qkv, {2, 1, 1}, {.scale = 2, .max_logits = largest});
  EXPECT_EQ(largest.to_floats(), (std::vector<float>{10, -2}));
  causal_attention(qkv, {2, 1, 1}, {.scale = 2, .mask = {.window = 1}, .max_logits = largest});
  EXPECT_EQ(largest.to_floats(), (std::vector<float>{6, -2}));
}

TEST(Switches, FanInAndZeroInitSetEachStd) {
  Weights weights;
  const Transformer model(config_of("{arch: nanogpt, layers: 1, dim: 33, heads: 1, head_dim: 8}"), weights);
  for (const ParamInfo& param : weights.registry().params()) {
    const bool writes_stream = param.name.ends_with("out.weight") || param.name.ends_with("down.weight");
    const bool is_drawn = param.is_matrix() && !writes_stream && param.role != Role::head;
    EXPECT_FLOAT_EQ(param.init.std, param.role == Role::embedding ? 1 : (is_drawn ? 0.1f : 0)) << param.name;
  }
}

TEST(Switches, GemmasEmbeddingScaleDoesNotGrowFromItsBase) {
  EXPECT_EQ(config_of("{arch: gemma3, dim: 64}").embedding_scale, 8);
  EXPECT_EQ(config_of("{arch: gemma3, dim: 256, base_dim: 64}").embedding_scale, 8);
}

TEST(Switches, AWindowLimitsTheKeysThatMfuCounts) {
  const double full = training_flops_per_token(config_of("{layers: 4, dim: 64}", 1000), 1000);
  const double local =
      training_flops_per_token(config_of("{layers: 4, dim: 64, window: 100, local_layers: [1, 1, 0]}", 1000), 1000);
  EXPECT_EQ(full - local, 3 * 12.0 * 64 * 900);
}

TEST(Switches, EveryPresetRereadsFromWhatItResolvesTo) {
  for (const std::string arch :
       {"qwen2", "mistral", "olmo2", "gemma3", "smollm3", "gpt_neox", "nanogpt", "deepseek_v3", "llama4"}) {
    Section keys(parse_yaml("{dim: 24, heads: 2, arch: " + arch + "}", "test"));
    read_model_config(keys, {.vocab_size = 19, .seq_len = 8});
    // The stored keys must carry the whole preset, since a later release may change it.
    ConfigNode stored = parse_yaml(to_yaml(keys.resolved()), "stored");
    stored.set("arch", ConfigNode::scalar("llama"));
    Section again(stored);
    read_model_config(again, {.vocab_size = 19, .seq_len = 8});
    EXPECT_EQ(to_yaml(again.resolved()), to_yaml(stored)) << arch;
  }
}

TEST(Switches, WhatHasNoMeaningIsRefusedByName) {
  for (const auto& [yaml, part] : std::initializer_list<std::pair<const char*, const char*>>{
           {"{local_layers: [1, 0]}", "model.local_layers has no effect"},
           {"{qk_norm_kind: whole}", "model.qk_norm_kind has no effect"},
           {"{logit_cap_kind: sqrt}", "model.logit_cap_kind has no effect"},
           {"{arch: nanogpt, init_std: 0.1}", "model.init_std has no effect"},
           {"{arch: gpt2, rope_dim: 8}", "model.rope_dim has no effect"},
           {"{query_growth: {}}", "model.query_growth has no effect"},
           {"{rope_layers: []}", "model.rope_layers is empty"},
           {"{rope_layers: [1, 2]}", "model.rope_layers"},
           {"{rope_dim: 5}", "model.rope_dim = 5 is odd"},
           {"{rope_dim: 34}", "at most model.head_dim = 32"},
           {"{latent: {}, rope_dim: 32}", "below model.head_dim = 32"},
           {"{latent: {}, kv_heads: 2}", "model.kv_heads = 2"},
           {"{latent: {}, base_dim: 64}", "model.base_dim"},
           {"{rope_scaling: {kind: linear, beta_fast: 2}}", "beta_fast"},
           {"{moe: {groups: 3}}", "model.moe.groups = 3"},
           {"{moe: {groups: 4, top_groups: 1, top_k: 3}}", "must be from 2 to 4"},
           {"{moe: {layers: [0]}}", "model.moe.layers leaves none"}}) {
    const std::string text = yaml;
    EXPECT_TRUE(mentions(input_error_of([&] { config_of(text); }), {part})) << yaml;
  }
}

}  // namespace
}  // namespace lathe::model_test
