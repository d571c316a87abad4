// Whatever a model's switches, its export is refused or computes the same logits.
#include <set>

#include "model/hugging_face/export.h"
#include "runtime/config/yaml.h"
#include "runtime/device.h"
#include "runtime/tensor_math.h"
#include "tests/hugging_face/fixture.h"

namespace lathe {
namespace {

// Presets, small enough that their windows and patterns show.
const Words kModels = {"arch: gpt2",
                       "arch: llama",
                       "arch: qwen3",
                       "arch: qwen2",
                       "arch: mistral, window: 5",
                       "arch: olmo2",
                       "arch: gemma3, window: 5, local_layers: [1, 0]",
                       "arch: smollm3, rope_layers: [1, 0]",
                       "arch: gpt_neox",
                       "arch: mixtral, moe: {experts: 4}",
                       "arch: qwen3_moe, moe: {experts: 4, top_k: 2}",
                       "arch: deepseek_v3, moe: {experts: 4, top_k: 2}",
                       "arch: llama4, chunk: 5, moe: {experts: 4}, rope_layers: [1, 0], qk_norm_layers: [1, 0]",
                       "arch: llama, moe: {experts: 4, scores: sigmoid, bias_rate: 0.01}"};

const Words kChanges = {
    "",
    "layers: 1",
    "heads: 3, head_dim: 8",
    "kv_heads: 1",
    "head_dim: 22, rope_dim: 6",
    "value_dim: 3",
    "activation: gelu",
    "activation: gelu_exact",
    "activation: geglu",
    "activation: swiglu",
    "activation: relu2",
    "attention_scale: 0.3",
    "attention_scale: 1",
    "attention_scale: 0.2, rope_scaling: {kind: yarn, original_seq_len: 16, beta_fast: 2, beta_slow: 0.5}",
    "rope_scaling: {kind: yarn, factor: 2, magnitude: 1.3}",
    "rope_scaling: {kind: linear, factor: 2}",
    "rope_scaling: {original_seq_len: 32, low_freq_factor: 0.2, high_freq_factor: 0.6}",
    "positions: learned",
    "positions: rotary, rope_theta: 7",
    "rope_layers: [0, 1]",
    "rope_layers: [0], query_growth: {every: 3, scale: 0.5}",
    "query_growth: {every: 3, scale: 0.5}",
    "local_rope_theta: 3",
    "latent: {query_rank: 5, kv_rank: 3}",
    "window: 0",
    "window: 3",
    "window: 3, local_layers: [0, 1]",
    "chunk: 0",
    "chunk: 3, local_layers: [0, 1]",
    "qk_norm: true",
    "qk_norm: false",
    "qk_norm: true, qk_norm_kind: whole",
    "qk_norm: true, qk_norm_kind: plain",
    "qk_norm: true, qk_norm_layers: [0, 1]",
    "norm: layer",
    "norm: rms, norm_eps: 0.1",
    "norm_place: pre",
    "norm_place: post",
    "norm_place: both",
    "norm_offset: true",
    "norm_offset: false",
    "parallel_residual: true",
    "parallel_residual: false",
    "bias: true",
    "bias: false",
    "bias: false, qkv_bias: true, out_bias: true, mlp_bias: true",
    "qkv_bias: true",
    "qkv_bias: false, out_bias: false",
    "out_bias: true",
    "mlp_bias: true",
    "mlp_bias: false",
    "tie_embeddings: true",
    "tie_embeddings: false",
    "embedding_scale: 2",
    "embedding_norm: true",
    "head_bias: true",
    "logit_cap: 2",
    "logit_cap: 2, logit_cap_kind: sqrt",
    "mtp: {layers: 2}",
    "base_dim: 4, base_layers: 1",
    "base_layers: 7, bias: true",
    "base_dim: 48, base_layers: 2, mtp: {layers: 1}",
    "base_dim: 4, mtp: {layers: 1}, tie_embeddings: true",
    "moe: {experts: 4, top_k: 1, renormalize: true}",
    "moe: {experts: 4, top_k: 3, renormalize: false}",
    "moe: {experts: 4, scores: sigmoid}",
    "moe: {experts: 4, scores: softmax}",
    "moe: {experts: 4, routed_scale: 2}",
    "moe: {experts: 4, shared_experts: 0}",
    "moe: {experts: 4, shared_experts: 3}, base_layers: 1",
    "moe: {experts: 4, dense_layers: 1, dense_hidden: 5}",
    "moe: {experts: 4, layers: [0, 1], dense_hidden: 5}",
    "moe: {experts: 4, groups: 2, top_groups: 1}",
    "moe: {experts: 4, weigh_inputs: true}",
    "moe: {experts: 4, weigh_inputs: false}",
    "moe: {experts: 4, routing_bias: true}"};

ConfigNode keys_of(const std::string& model, const std::string& change = "") {
  ConfigNode keys = parse_yaml("{vocab_size: 67, layers: 3, dim: 16, heads: 2, hidden: 6, max_seq_len: 12}", "test");
  for (const std::string& text : {model, change}) merge_config(keys, parse_yaml("{" + text + "}", "test"));
  return keys;
}

// Gains, biases and routing biases too are far from where they start.
struct RandomModel {
  explicit RandomModel(const ModelConfig& config) : model(config, weights) {
    weights.allocate(open_device(DeviceKind::cpu));
    for (const Shard& shard : weights.store().shards()) fill(shard.value(), weights.registry().params()[shard.param]);
    for (const auto& [name, tensor] : weights.layer_state()) fill(tensor, {.name = name, .shape = tensor.shape()});
  }

  static void values_of(ParamInfo param, int64_t first, std::span<float> values) {
    param.init.std = 0.3f;
    initial_values(param, 1, first, values);
  }

  static void fill(const Tensor& tensor, const ParamInfo& param) {
    std::vector<float> values(tensor.numel());
    values_of(param, 0, values);
    copy_into(tensor, Tensor::from_floats(tensor.device(), tensor.shape(), values));
  }

  Weights weights;
  Transformer model;
};

class HfRoundTrip : public HfWorkspace {
 protected:
  void expect_same_function(const ModelConfig& config) {
    const RandomModel ours(config);
    const Registry& registry = ours.weights.registry();
    std::filesystem::remove(dir / kHfWeightsFile);
    dir.write(kHfConfigFile, hf_config_json(config, DType::f32, {}));
    const auto read = [&](int param, int64_t first, std::span<float> values) {
      RandomModel::values_of(registry.params()[param], first, values);
    };
    write_hf_weights(dir / kHfWeightsFile, hf_family_of(config), registry, DType::f32, read,
                     ours.weights.layer_state());

    const ImportedModel theirs(dir.path());
    const std::vector<float> expected = ours.model.logits(tokens_).to_floats();
    EXPECT_TRUE(is_close(theirs.model.logits(tokens_).to_floats(), expected, 1e-5));
    if (config.mtp) {
      EXPECT_NEAR(theirs.model.objective(tokens_, tokens_).mtp.item(),
                  ours.model.objective(tokens_, tokens_).mtp.item(), config.tie_embeddings ? 1e-3 : 1e-5);
    }
    // Importing into the model's own shape takes the factors of base_dim and base_layers out again.
    HfWeights(dir.path(), theirs.config, registry).fill_shards(ours.weights);
    EXPECT_TRUE(is_close(ours.model.logits(tokens_).to_floats(), expected, 1e-5));
  }

 private:
  Tensor tokens_ = first_batch("llama");
};

class EveryPreset : public HfRoundTrip, public testing::WithParamInterface<size_t> {};
INSTANTIATE_TEST_SUITE_P(RoundTrip, EveryPreset, testing::Range<size_t>(0, kModels.size()));

TEST_P(EveryPreset, WithAnyChangeIsRefusedOrComputesTheSame) {
  int exported = 0;
  for (const std::string& change : kChanges) {
    SCOPED_TRACE(kModels[GetParam()] + "; " + change);
    Section keys(keys_of(kModels[GetParam()], change), "model");
    ModelConfig config;
    if (input_error_of([&] { config = read_model_config(keys, {.vocab_size = std::nullopt, .seq_len = 12}); }) !=
        "no error")
      continue;
    if (const std::string error = input_error_of([&] { hf_family_of(config); }); error != "no error") {
      EXPECT_TRUE(mentions(error, {"cannot express model."}));
      EXPECT_FALSE(change.empty() || change == "base_dim: 4, base_layers: 1");
      continue;
    }
    EXPECT_EQ(input_error_of([&] { expect_same_function(config); }), "no error");
    ++exported;
  }
  EXPECT_GE(exported, 15);
}

void collect_keys(const ConfigNode& node, const std::string& path, std::set<std::string>& keys) {
  if (node.kind != ConfigNode::Kind::mapping) return;
  for (const ConfigNode& entry : node.children) {
    keys.insert(path + entry.key);
    collect_keys(entry, path + entry.key + ".", keys);
  }
}

// A new key must join kChanges, so that no export can leave it out unnoticed.
TEST(HfChanges, CoverEveryKeyThatChangesTheLogits) {
  std::set<std::string> covered = {"init",       "init_std",     "scale_residual_init", "zero_init", "z_loss",
                                   "mtp.weight", "moe.aux_loss", "moe.aux_scope",       "moe.z_loss"};
  for (const std::string& text : kModels + kChanges) collect_keys(keys_of(text), "", covered);
  std::set<std::string> all;
  for (const char* kind : {"llama3", "yarn"}) {
    Section keys(keys_of("arch: deepseek_v3, mtp: {}, rope_layers: [0], query_growth: {}",
                         std::string("rope_scaling: {kind: ") + kind + "}"));
    read_model_config(keys, {.vocab_size = std::nullopt, .seq_len = 12});
    collect_keys(keys.resolved(), "", all);
  }
  for (const std::string& key : all) EXPECT_TRUE(covered.contains(key)) << key;
}

}  // namespace
}  // namespace lathe
