// From the same weights, lathe computes what transformers and PyTorch did.
#include "runtime/tape.h"
#include "tests/hugging_face/fixture.h"

namespace lathe {
namespace {

std::string case_name(const testing::TestParamInfo<std::string>& info) { return info.param; }

const Words kTrainedCases = {"gpt2", "llama", "qwen3", "mixtral", "qwen3_moe"};
// Each stores its weights or its config.json in another way: see record.py.
const Words kOtherCases = {"llama_biased", "mixtral_fused", "qwen3_moe_fused", "v4_gpt2",
                           "v4_llama",     "v4_qwen3",      "v4_mixtral",      "v4_qwen3_moe"};

class EveryFolder : public HfWorkspace, public testing::WithParamInterface<std::string> {};
class EveryFamily : public EveryFolder {};
INSTANTIATE_TEST_SUITE_P(Parity, EveryFolder, testing::ValuesIn(kTrainedCases + kOtherCases), case_name);
INSTANTIATE_TEST_SUITE_P(Parity, EveryFamily, testing::ValuesIn(kTrainedCases), case_name);

TEST_P(EveryFolder, GivesTransformersLogitsAndSoDoesItsExport) {
  const std::string& name = GetParam();
  ASSERT_TRUE(succeeds(lathe({"export", fixture(name), "--to", "exported"})));
  for (const std::filesystem::path& folder : {fixture(name), dir / "exported"}) {
    const ImportedModel imported(folder);
    EXPECT_TRUE(is_close(imported.model.logits(first_batch(name)).to_floats(), recorded(name, "logits"), 1e-5));
  }
}

TEST_P(EveryFamily, GivesPyTorchsGradients) {
  const std::string& name = GetParam();
  const ImportedModel imported(fixture(name));
  Tape tape;
  const Tensor total = imported.model.objective(first_batch(name), first_batch(name, 1)).total;
  EXPECT_NEAR(total.item(), recorded(name, "total")[0], 1e-5);
  tape.backward(total);
  imported.weights.store().finish_gradients();

  const Registry& registry = imported.weights.registry();
  const HfWeights gradients(fixture(name) / "gradients", imported.config, registry);
  for (const Shard& shard : imported.weights.store().shards()) {
    const std::string& param = registry.params()[shard.param].name;
    std::vector<float> expected(shard.size());
    gradients.read(shard.param, 0, expected);
    if (param.ends_with("key.bias")) {  // softmax ignores it, so both sides hold rounding noise
      EXPECT_LT(norm_of(shard.grad.to_floats()), 1e-6);
    } else {
      EXPECT_TRUE(is_close(shard.grad.to_floats(), expected, 2e-5)) << param;
    }
  }
}

TEST_P(EveryFamily, TakesPyTorchsTenStepsAndExportsTheTensorsThatTransformersSaves) {
  const std::string& name = GetParam();
  use_fixture(name);
  const bool is_mixture = has_experts(read_hf_config(fixture(name)).family);
  ASSERT_TRUE(succeeds(train(is_mixture ? Words{"model.moe.aux_scope=micro_batch"} : Words{})));
  for (const char* key : {"loss", "grad_norm"}) {
    const std::vector<double> logged = column(key);
    const std::vector<float> expected = recorded(name, key);
    ASSERT_EQ(logged.size(), expected.size());
    for (size_t i = 0; i < logged.size(); ++i) EXPECT_NEAR(logged[i], expected[i], 1e-4) << key << " " << i;
  }

  ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "exported"})));
  auto exported = tensors_in(dir / "exported");
  const auto expected = tensors_in(fixture(name) / "trained");
  EXPECT_EQ(exported.size(), expected.size());
  for (const auto& [key, values] : expected) {
    const bool holds_key_bias = key.find("c_attn.bias") != std::string::npos;  // whose noise Adam scales up
    EXPECT_TRUE(is_close(exported[key], values, holds_key_bias ? 1e-3 : 1e-4)) << key;
  }
}

TEST_P(EveryFolder, ReadsAnyRangeOfAParameter) { expect_any_range_reads_alike(fixture(GetParam())); }

}  // namespace
}  // namespace lathe
