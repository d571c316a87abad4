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
           {"gpt2", R"("activation_function": "gelu")", "activation_function = gelu"},
           {"gpt2", R"("scale_attn_weights": false)", "scale_attn_weights"},
           {"gpt2", R"("scale_attn_by_inverse_layer_idx": true)", "scale_attn_by_inverse_layer_idx"},
           {"gpt2", R"("pruned_heads": {"0": [1]})", "pruned_heads"},
           {"llama", R"("model_type": "gemma")", "model_type = gemma"},
           {"llama", R"("hidden_act": "relu")", "hidden_act"},
           {"llama", R"("per_layer_config": {"0": {"hidden_size": 8}})", "per_layer_config"},
           {"llama", R"("transformers_weights": "other.safetensors")", "transformers_weights"},
           {"llama", R"("is_causal": false)", "is_causal"},
           {"llama", R"("mlp_bias": true)", "mlp_bias"},
           {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
           {"llama", R"("rope_parameters": {"rope_type": "yarn"})", "rope_parameters.rope_type = yarn"},
           {"llama", R"("quantization_config": {"bits": 4})", "quantization_config"},
           {"v4_llama", R"("rope_scaling": {"type": "linear", "factor": 2})", "rope_scaling.type = linear"},
           {"qwen3", R"("attention_bias": true)", "attention_bias"},
           {"qwen3", R"("layer_types": ["full_attention", "sliding_attention"])", "layer_types"},
           {"qwen3", R"("use_sliding_window": true, "sliding_window": 8, "layer_types": null, "max_window_layers": 1)",
            "sliding_window = 8"},
           {"mixtral", R"("sliding_window": 8)", "sliding_window = 8"},
           {"qwen3_moe", R"("mlp_only_layers": [1])", "mlp_only_layers"},
           {"qwen3_moe", R"("decoder_sparse_step": 2)", "decoder_sparse_step"}}) {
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
           {"arch: gpt2, positions: rotary", "model.positions = rotary"},
           {"arch: llama, norm: layer", "model.norm = layer"},
           {"arch: llama, heads: 3, head_dim: 16", "model.heads = 3"},
           {"arch: mixtral, bias: true", "model.bias = true"},
           {"arch: mixtral, moe: {scores: sigmoid}", "model.moe.scores = sigmoid"},
           {"arch: mixtral, moe: {renormalize: false}", "model.moe.renormalize = false"},
           {"arch: mixtral, moe: {dense_layers: 1}", "model.moe.dense_layers = 1"},
           {"arch: qwen3_moe, moe: {shared_experts: 1}", "model.moe.shared_experts = 1"},
           {"arch: qwen3_moe, moe: {routed_scale: 2.5}", "model.moe.routed_scale = 2.5"},
           {"arch: qwen3_moe, moe: {bias_rate: 0.001}", "model.moe.bias_rate = 0.001"},
           {"arch: qwen3_moe, moe: {routing_bias: true}", "model.moe.routing_bias = true"},
           {"arch: qwen3, bias: true", "model.bias = true"}}) {
    EXPECT_TRUE(mentions(input_error_of([&, &text = yaml] { family_of(text); }), {setting})) << yaml;
  }
  EXPECT_EQ(family_of("arch: llama, qk_norm: true"), HfFamily::qwen3);
  EXPECT_EQ(family_of("arch: llama, moe: {experts: 4}"), HfFamily::mixtral);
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
