// Folders that are damaged or inconsistent, and settings that one side cannot express.
#include "runtime/config/yaml.h"
#include "tests/hugging_face/fixture.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

class HfRefusals : public HfWorkspace {
 protected:
  Outcome sample() const { return lathe({"sample", "source", "--tokens", "1"}); }

  std::string error_with(const std::string& name, const std::string& entries) {
    use_fixture(name);
    change_config(entries);
    return input_error_of([&] { const ImportedModel imported(dir / "source"); });
  }
};

struct Change {
  const char* name;
  const char* entries;
  const char* expected;
};

TEST_F(HfRefusals, ASettingThatLatheCannotExpressIsNamed) {
  for (const auto& [name, entries, key] : std::initializer_list<Change>{
           {"gpt2", R"("activation_function": "silu")", "activation_function = silu"},
           {"gpt2", R"("scale_attn_by_inverse_layer_idx": true)", "scale_attn_by_inverse_layer_idx"},
           {"gpt2", R"("pruned_heads": {"0": [1]})", "pruned_heads"},
           {"llama", R"("model_type": "gemma")", "model_type = gemma"},
           {"llama", R"("model_type": "gemma3")", "text_config is missing"},
           {"llama", R"("hidden_act": "relu")", "hidden_act"},
           {"llama", R"("hidden_act": "gelu")", "hidden_act"},
           {"llama", R"("per_layer_config": {"0": {"hidden_size": 8}})", "per_layer_config"},
           {"llama", R"("transformers_weights": "other.safetensors")", "transformers_weights"},
           {"llama", R"("is_causal": false)", "is_causal"},
           {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
           {"llama", R"("rope_parameters": {"rope_type": "longrope"})", "rope_parameters.rope_type = longrope"},
           {"llama", R"("rope_parameters": {"rope_type": "yarn", "truncate": false})", "truncate"},
           {"llama", R"("rope_parameters": {"full_attention": {"rope_theta": 5}})", "full_attention"},
           {"llama", R"("quantization_config": {"bits": 4})", "quantization_config"},
           {"v4_llama", R"("rope_scaling": {"type": "dynamic", "factor": 2})", "rope_scaling.type = dynamic"},
           {"qwen3", R"("layer_types": ["full_attention", "sliding_attention"])", "layer_types"},
           {"qwen2", R"("layer_types": ["full_attention", "linear_attention"])", "layer_types"},
           {"smollm3", R"("no_rope_layers": [1])", "no_rope_layers has 1 entries"},
           {"gemma3", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
           {"gemma3", R"("rope_parameters": {"sliding_attention": {"rope_type": "linear", "factor": 2}})",
            "sliding_attention.rope_type"},
           {"gemma3_vision", R"("text_config": {"hidden_activation": "relu"})", "text_config.hidden_activation"},
           {"gpt_neox", R"("rope_parameters": {"partial_rotary_factor": 0.4})", "rope_dim = 3 is odd"},
           {"deepseek_v3", R"("scoring_func": "softmax")", "scoring_func"},
           {"deepseek_v3", R"("topk_method": "greedy")", "topk_method"},
           {"deepseek_v3", R"("moe_layer_freq": 2)", "moe_layer_freq"},
           {"deepseek_v3", R"("num_key_value_heads": 1)", "num_key_value_heads"},
           {"deepseek_v3_fp8", R"("quantization_config": {"quant_method": "fp8", "activation_scheme": "static"})",
            "activation_scheme"},
           {"deepseek_v3_fp8", R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [5, 0]})",
            "weight_block_size"},
           {"llama4", R"("rope_parameters": {"rope_type": "yarn", "factor": 2})", "attention_factor"}}) {
    EXPECT_TRUE(mentions(error_with(name, entries), {"config.json", key}));
  }
  EXPECT_EQ(error_with("mixtral", R"("sliding_window": 64)"), "no error");
  EXPECT_EQ(error_with("qwen3", R"("sliding_window": 8)"), "no error");  // use_sliding_window is false
}

TEST_F(HfRefusals, ASettingThatTransformersCannotExpressIsNamed) {
  const auto family_of = [](const std::string& yaml) {
    Section keys(parse_yaml("{" + yaml + "}", "test"), "model");
    return hf_family_of(read_model_config(keys, {.vocab_size = 8}));
  };
  for (const auto& [yaml, setting] : std::initializer_list<std::pair<std::string, std::string>>{
           {"arch: gpt2, bias: false", "model.bias = false"},
           {"arch: gpt2, kv_heads: 2", "model.kv_heads = 2"},
           {"arch: gpt2, head_dim: 16", "model.head_dim = 16"},
           {"arch: gpt2, qk_norm: true", "model.qk_norm = true"},
           {"arch: llama, norm: layer", "model.norm = layer"},
           {"arch: llama, positions: learned", "model.positions = learned"},
           {"arch: llama, norm_place: both", "model.norm_place = both"},
           {"arch: llama, norm_offset: true", "model.norm_offset = true"},
           {"arch: llama, parallel_residual: true", "model.parallel_residual = true"},
           {"arch: llama, out_bias: true", "model.out_bias = true"},
           {"arch: llama, value_dim: 8", "model.value_dim = 8"},
           {"arch: llama, attention_scale: 0.5", "model.attention_scale = 0.5"},
           {"arch: llama, local_rope_theta: 5", "model.local_rope_theta = 5"},
           {"arch: llama, embedding_scale: 2", "model.embedding_scale = 2"},
           {"arch: llama, logit_cap: 5", "model.logit_cap = 5"},
           {"arch: qwen3, bias: true", "model.bias = true"},
           {"arch: qwen3, qk_norm_kind: whole", "model.qk_norm_kind = whole"},
           {"arch: qwen3, qk_norm_layers: [1, 0]", "model.qk_norm_layers = [1, 0]"},
           {"arch: olmo2, window: 8", "model.window = 8"},
           {"arch: olmo2, chunk: 8", "model.chunk = 8"},
           {"arch: olmo2, rope_dim: 8", "model.rope_dim = 8"},
           {"arch: olmo2, rope_layers: [1, 0]", "model.rope_layers = [1, 0]"},
           {"arch: olmo2, mtp: {layers: 1}", "model.mtp.layers = 1"},
           {"arch: olmo2, latent: {kv_rank: 8}", "model.latent.kv_rank = 8"},
           {"arch: gemma3, heads: 3, head_dim: 16", "model.heads = 3"},
           {"arch: gemma3, attention_scale: 0.3", "model.attention_scale = 0.3"},
           {"arch: gemma3, logit_cap: 5, logit_cap_kind: sqrt", "model.logit_cap_kind = sqrt"},
           {"arch: smollm3, mlp_bias: true, query_growth: {}", "model.query_growth.scale = 0.1"},
           {"arch: nanogpt", "model.embedding_norm = true"},
           {"arch: nanogpt", "model.head_bias = true"},
           {"arch: mixtral, bias: true", "model.bias = true"},
           {"arch: mixtral, window: 8, local_layers: [1, 0]", "model.local_layers = [1, 0]"},
           {"arch: mixtral, window: 8, moe: {scores: sigmoid}", "model.moe.scores = sigmoid"},
           {"arch: mixtral, moe: {renormalize: false}", "model.moe.renormalize = false"},
           {"arch: mixtral, moe: {dense_layers: 1}", "model.moe.dense_layers = 1"},
           {"arch: mixtral, moe: {weigh_inputs: true}", "model.moe.weigh_inputs = true"},
           {"arch: qwen3_moe, moe: {shared_experts: 1}", "model.moe.shared_experts = 1"},
           {"arch: qwen3_moe, moe: {routed_scale: 2.5}", "model.moe.routed_scale = 2.5"},
           {"arch: qwen3_moe, moe: {bias_rate: 0.001}", "model.moe.bias_rate = 0.001"},
           {"arch: qwen3_moe, moe: {routing_bias: true}", "model.moe.routing_bias = true"},
           {"arch: qwen3_moe, moe: {groups: 2, top_groups: 1}", "model.moe.top_groups = 1"},
           {"arch: deepseek_v3, attention_scale: 0.5", "model.attention_scale = 0.5"},
           {"arch: deepseek_v3, moe: {layers: [1, 0]}", "model.moe.layers = [1, 0]"},
           {"arch: deepseek_v3, moe: {experts: 1, top_k: 1}", "model.moe.experts = 1"},
           {"arch: llama4, rope_scaling: {kind: yarn, magnitude: 2}", "model.rope_scaling.magnitude = 2"}}) {
    EXPECT_TRUE(mentions(input_error_of([&, &text = yaml] { family_of(text); }), {setting})) << yaml;
  }
  EXPECT_EQ(family_of("arch: llama, qk_norm: true"), HfFamily::qwen3);
  EXPECT_EQ(family_of("arch: llama, moe: {experts: 4}"), HfFamily::mixtral);
  EXPECT_EQ(family_of("arch: mistral, window: 0"), HfFamily::llama);
  EXPECT_EQ(family_of("arch: llama, heads: 3, head_dim: 16"), HfFamily::mistral);
  EXPECT_EQ(family_of("arch: llama, moe: {scores: sigmoid, bias_rate: 0.001}"), HfFamily::glm4_moe);
}

TEST_F(HfRefusals, AConfigAtOddsWithItselfOrItsWeightsIsRefusedBeforeAnythingIsAllocated) {
  for (const auto& [name, entries, cause] : std::initializer_list<Change>{
           {"llama", R"("hidden_size": "wide")", "hidden_size = wide is not a number"},
           {"llama", R"("num_attention_heads": 0)", "num_attention_heads = 0 is out of range"},
           {"llama", R"("vocab_size": 1e30)", "vocab_size"},
           {"llama", R"("num_key_value_heads": 3)", "(num_key_value_heads): model.kv_heads = 3 does not divide"},
           {"llama", R"("rope_parameters": {"rope_type": "llama3"})", "rope_parameters.factor is missing"},
           {"llama", R"("vocab_size": 16000000, "hidden_size": 1000000)", "embed_tokens.weight is [67, 16]"},
           {"llama", R"("num_hidden_layers": 4096)", "no tensor model.layers.2."},
           {"llama", R"("num_hidden_layers": 1)", "holds model.layers.1."},
           {"llama", R"("tie_word_embeddings": true)", "lm_head.weight differs from the embedding"},
           {"qwen3", R"("tie_word_embeddings": false)", "no tensor lm_head.weight"},
           {"llama", R"("mlp_bias": true)", "no tensor model.layers.0.mlp.gate_proj.bias"},
           {"deepseek_v3", R"("n_shared_experts": 0)", "shared_experts.gate_proj.weight is [8, 8]"},
           {"deepseek_v3_fp8", R"("quantization_config": null)", "is F8_E4M3"},
           {"deepseek_v3_fp8", R"("quantization_config": {"quant_method": "fp8"})", "_scale_inv, as F32 [1, 1]"},
           {"gpt2", R"("n_head": 3)", "n_head = 3 does not divide"},
           {"mixtral", R"("num_experts_per_tok": 5)", "top_k = 5"},
           {"mixtral_fused", R"("num_local_experts": 8)", "gate.weight is [4, 16]"}}) {
    use_fixture(name);
    change_config(entries);
    EXPECT_TRUE(fails(2, sample(), {"source", cause}));
    EXPECT_TRUE(fails(2, train(), {"source", cause}));
    EXPECT_FALSE(exists("run"));
  }
}

TEST_F(HfRefusals, DamagedFilesAreNamedWithTheCause) {
  const auto with_file = [&](const std::string& file, const std::string& content) {
    use_fixture("llama");
    dir.write("source/" + file, content);
    return sample();
  };
  const std::string config = read_file(fixture("llama") / "config.json", 1 << 20);
  EXPECT_TRUE(fails(2, with_file("config.json", config.substr(0, 100)), {"config.json: not valid JSON"}));
  EXPECT_TRUE(fails(2, with_file("config.json", "[]"), {"config.json", "not a JSON object"}));
  EXPECT_TRUE(fails(2, with_file("config.json", "{}"), {"model_type is missing"}));
  EXPECT_TRUE(fails(2, with_file("config.json", std::string(100000, '[')), {"config.json"}));

  const std::string weights = read_file(fixture("llama") / "model.safetensors", 1 << 20);
  const std::string name = "model.safetensors";
  EXPECT_TRUE(fails(2, with_file(name, weights.substr(0, weights.size() - 1)), {name, "the file holds only"}));
  EXPECT_TRUE(fails(2, with_file(name, weights.substr(0, 100)), {name, "the header claims"}));
  EXPECT_TRUE(fails(2, with_file(name, ""), {name, "cannot hold a header"}));
  EXPECT_TRUE(fails(2, with_file(name, std::string(weights).replace(weights.find("F32"), 3, "I32")), {"is I32"}));

  fs::rename(dir / "source" / name, dir / "source/pytorch_model.bin");
  EXPECT_TRUE(fails(2, sample(), {"pytorch_model.bin", "save_pretrained"}));
}

TEST_F(HfRefusals, ATokenizerThatLatheCannotRunLeavesOnlyTokenShards) {
  use_fixture("llama");
  dir.write("source/tokenizer.json", R"({"model": {"type": "Unigram", "vocab": []}})");
  dir.write("digits.txt", std::string(300, '7'));
  EXPECT_TRUE(fails(2, train({"data.train=digits.txt"}), {"cannot encode text", "token shards"}));
  EXPECT_TRUE(fails(2, lathe({"eval", "source", "data.val=digits.txt"}), {"cannot encode text"}));
  EXPECT_TRUE(fails(0, train(), {"tokenizer.json", "only token ids"}));
}

TEST_F(HfRefusals, AnIndexMustAgreeWithFilesInItsOwnFolder) {
  use_fixture("v4_mixtral");
  const std::string part = "model-00001-of-00003.safetensors";
  const auto with_map = [&](const std::string& map) {
    dir.write("source/model.safetensors.index.json", R"({"weight_map": )" + map + "}");
    return sample();
  };
  EXPECT_TRUE(fails(2, with_map("7"), {"index.json", "no weight_map"}));
  EXPECT_TRUE(fails(2, with_map(R"({"a": "../source/)" + part + "\"}"), {"in the same folder"}));
  EXPECT_TRUE(fails(2, with_map(R"({"a": "gone.safetensors"})"), {"gone.safetensors", "cannot open"}));
  EXPECT_TRUE(fails(2, with_map(R"({"a": ")" + part + "\"}"), {"a is said to be in " + part}));
  const std::string embedding = R"({"model.embed_tokens.weight": ")" + part + "\"";
  EXPECT_TRUE(fails(2, with_map(embedding + "}"), {"has no tensor"}));
  fs::copy(dir / "source" / part, dir / "source/copy.safetensors");
  EXPECT_TRUE(fails(2, with_map(embedding + R"(, "z": "copy.safetensors"})"), {"both hold"}));
}

}  // namespace
}  // namespace lathe
