// The families and kinds of folder that record_families.py saved give what transformers computed from them.
#include <cmath>

#include "tests/hugging_face/fixture.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

std::string case_name(const testing::TestParamInfo<std::string>& info) { return info.param; }

const Words kFamilies = {"qwen2",    "mistral",     "olmo2",  "gemma3",  "smollm3",
                         "gpt_neox", "deepseek_v3", "llama4", "glm4_moe"};
const Words kTrained = kFamilies + Words{"qwen3_moe_sliding"};
const Words kOthers = {"deepseek_v3_fp8", "deepseek_v3_mtp", "gemma3_vision", "llama4_vision"};
const Words kSgd = {"train.steps=3", "train.grad_clip=0",
                    "optimizer={name: sgd, lr: 0.05, momentum: 0, weight_decay: 0}"};

testing::AssertionResult gives(const fs::path& folder, const std::string& name, const std::string& key = "logits") {
  const std::vector<float> logits = ImportedModel(folder).model.logits(first_batch(name)).to_floats();
  const std::vector<float> expected = recorded(name, key);
  if (logits.size() != expected.size()) return testing::AssertionFailure() << logits.size() << " logits";
  for (size_t i = 0; i < logits.size(); ++i) {
    if (std::abs(logits[i] - expected[i]) <= 5e-5) continue;
    return testing::AssertionFailure() << "logit " << i << " is " << logits[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

class HfFamilies : public HfWorkspace {};
class AnyCase : public HfWorkspace, public testing::WithParamInterface<std::string> {};
class TrainedCase : public AnyCase {};
class OlderCase : public AnyCase {};
INSTANTIATE_TEST_SUITE_P(Families, AnyCase, testing::ValuesIn(kTrained + kOthers), case_name);
INSTANTIATE_TEST_SUITE_P(Families, TrainedCase, testing::ValuesIn(kTrained), case_name);
INSTANTIATE_TEST_SUITE_P(Families, OlderCase, testing::ValuesIn(kFamilies), case_name);

TEST_P(AnyCase, GivesTransformersLogitsAndSoDoesItsExport) {
  const std::string& name = GetParam();
  EXPECT_TRUE(gives(fixture(name), name));
  ASSERT_TRUE(succeeds(lathe({"export", fixture(name), "--to", "exported"})));
  EXPECT_TRUE(gives(dir / "exported", name));
  EXPECT_EQ(read_hf_config(dir / "exported").family, read_hf_config(fixture(name)).family);
}

TEST_P(AnyCase, ReadsAnyRangeOfAParameter) { expect_any_range_reads_alike(fixture(GetParam())); }

TEST_P(TrainedCase, ExportsTheTensorsThatTransformersSaved) {
  ASSERT_TRUE(succeeds(lathe({"export", fixture(GetParam()), "--to", "exported", "--dtype", "bf16"})));
  EXPECT_EQ(tensors_in(dir / "exported"), tensors_in(fixture(GetParam())));
}

TEST_P(TrainedCase, TakesPyTorchsThreeStepsOfSgd) {
  const std::string& name = GetParam();
  use_fixture(name);
  const bool has_moe = has_experts(read_hf_config(fixture(name)).family);
  ASSERT_TRUE(succeeds(train(kSgd + (has_moe ? Words{"model.moe.aux_loss=0"} : Words{}))));
  const std::vector<double> losses = column("loss");
  const std::vector<float> expected = recorded(name, "loss");
  ASSERT_EQ(losses.size(), expected.size());
  for (size_t i = 0; i < losses.size(); ++i) EXPECT_NEAR(losses[i], expected[i], 2e-5) << i;
  ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "exported"})));
  EXPECT_TRUE(gives(dir / "exported", name, "trained_logits"));
}

TEST_P(OlderCase, GivesTheSameWithTheConfigOfTransformers4) {
  use_fixture(GetParam());
  fs::copy(fixture(GetParam()) / "older/config.json", dir / "source", fs::copy_options::overwrite_existing);
  EXPECT_TRUE(gives(dir / "source", GetParam()));
}

// Files from before those lists existed give only the rule that they follow.
TEST_F(HfFamilies, ListsByLayerMayBeLeftToTheirRule) {
  for (const auto& [name, entries] : std::initializer_list<std::pair<const char*, const char*>>{
           {"qwen2", R"("layer_types": null)"},
           {"gemma3", R"("layer_types": null, "sliding_window_pattern": 2)"},
           {"smollm3", R"("layer_types": null, "no_rope_layers": null)"},
           {"llama4",
            R"("layer_types": null, "no_rope_layers": [], "moe_layers": null, "attn_temperature_tuning": 4)"}}) {
    use_fixture(name);
    change_config(entries);
    EXPECT_TRUE(gives(dir / "source", name)) << name;
  }
}

TEST_F(HfFamilies, AnAbsentWindowIsTheDefaultAndANullOneIsNone) {
  const auto window_of = [&](const std::string& entries) {
    dir.write("config.json", "{" + entries + "}");
    return read_hf_config(dir.path()).model.window;
  };
  EXPECT_EQ(window_of(R"("model_type": "mistral")"), 4096);
  EXPECT_EQ(window_of(R"("model_type": "mistral", "sliding_window": null)"), 0);
  EXPECT_EQ(window_of(R"("model_type": "mixtral")"), 0);
  EXPECT_EQ(window_of(R"("model_type": "qwen2", "sliding_window": 8)"), 0);
  EXPECT_EQ(window_of(R"("model_type": "qwen3", "use_sliding_window": true)"), 4096);
}

// transformers' defaults are those two models.
TEST_F(HfFamilies, AConfigAloneGivesTheWeightsOfDeepSeekV3AndLlama4Scout) {
  for (const auto& [type, count] : {std::pair{"deepseek_v3", 671'026'404'352}, {"llama4_text", 107'769'861'120}}) {
    dir.write("config.json", std::string(R"({"num_nextn_predict_layers": 1, "model_type": ")") + type + "\"}");
    Weights weights;
    const Transformer model(read_hf_config(dir.path()).model, weights);
    EXPECT_EQ(weights.registry().parameter_count(), count);
  }
}

TEST_F(HfFamilies, MultiTokenLayersAreImportedExportedOrLeftOut) {
  const std::string name = "deepseek_v3_mtp";
  use_fixture(name);
  ASSERT_TRUE(succeeds(lathe({"export", "source", "--to", "exported"})));
  for (const char* folder : {"source", "exported"}) {
    const ImportedModel imported(dir / folder);
    const Objective objective = imported.model.objective(first_batch(name), first_batch(name, 1));
    EXPECT_NEAR(objective.mtp.item(), recorded(name, "mtp_loss")[0], 2e-5) << folder;
  }
  const auto tensors = tensors_in(dir / "exported");
  EXPECT_EQ(tensors.at("model.layers.3.shared_head.head.weight[67, 8]"), tensors.at("lm_head.weight[67, 8]"));

  ASSERT_TRUE(succeeds(train({"train.steps=1", "model.mtp.layers=0"})));
  ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "without"})));
  EXPECT_FALSE(read_hf_config(dir / "without").model.mtp);
}

TEST_F(HfFamilies, WhatIsSkippedIsSaid) {
  const Words one_token = {"--prompt-ids", "1", "--tokens", "1"};
  EXPECT_TRUE(fails(0, lathe(Words{"sample", fixture("gemma3_vision")} + one_token),
                    {"skips the vision tensors", "final_logit_softcapping"}));
  use_fixture("gemma3");
  change_config(R"("attn_logit_softcapping": 50.0)");
  EXPECT_TRUE(fails(0, lathe(Words{"sample", "source"} + one_token), {"no use for", "attn_logit_softcapping"}));
}

TEST_F(HfFamilies, ARoutingBiasThatTrainingMovedIsExportedInFp32) {
  use_fixture("glm4_moe");
  ASSERT_TRUE(succeeds(train({"train.steps=1", "model.moe.bias_rate=1e-4"})));
  ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "exported", "--dtype", "bf16"})));
  const std::string key = "model.layers.1.mlp.gate.e_score_correction_bias[6]";
  const std::vector<float> before = tensors_in(dir / "source").at(key);
  const std::vector<float> after = tensors_in(dir / "exported").at(key);
  float largest_move = 0;
  for (size_t i = 0; i < before.size(); ++i) largest_move = std::max(largest_move, std::abs(after[i] - before[i]));
  EXPECT_NEAR(largest_move, 1e-4, 1e-6);
}

}  // namespace
}  // namespace lathe
