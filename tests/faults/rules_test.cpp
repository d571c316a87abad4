// Mistakes with which a run would still learn, only worse, so that no loss curve would show them.
#include <fmt/core.h>

#include <cmath>
#include <fstream>

#include "dist/checkpoint/manifest.h"
#include "optim/groups.h"
#include "optim/rule.h"
#include "runtime/io/safetensors.h"
#include "runtime/tape.h"
#include "tests/apps/workspace.h"
#include "tests/data/shard_files.h"
#include "tests/faults/faulty_run.h"
#include "tests/model/small_model.h"
#include "tests/support/optimizer_rig.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

using model_test::cpu;
using model_test::SmallModel;

// The model stores query, key and value as one matrix, and gate and up as another. The rig stores each on its own.
TEST(FusedMatrices, AreUpdatedByEveryRuleAsIfStoredApart) {
  for (const RuleInfo& rule : rule_catalog()) {
    const std::string config = "{name: " + rule.name + "}";
    SmallModel fused("layers: 1, kv_heads: 2");
    const std::vector<ParamInfo>& params = fused.weights.registry().params();
    std::map<std::string, ParamInfo> by_role;
    for (const ParamInfo& param : params) by_role[name_of(param.role)] = param;
    ASSERT_EQ(by_role.at("key").buffer, by_role.at("query").buffer);
    ASSERT_EQ(by_role.at("key").shape, (Shape{8, 16}));

    Optimizer optimizer(parse_optimizer_config(config), fused.weights, 1);
    OptimizerRig apart(cpu(), config, params);
    for (int step = 0; step < 3; ++step) {
      const Tensor tokens = random_ids(cpu(), {4, 8}, 19, step);
      Tape tape;
      tape.backward(fused.model.loss(tokens, tokens));
      std::map<std::string, std::vector<float>> gradients;
      for (const Shard& shard : fused.weights.store().shards()) {
        gradients[params[shard.param].name] = shard.grad.to_floats();
      }
      optimizer.step();
      apart.step([&](const ParamInfo& param, int64_t, const auto&) { return gradients.at(param.name); });
    }
    for (const Shard& shard : fused.weights.store().shards()) {
      const std::string& name = params[shard.param].name;
      EXPECT_TRUE(same_bits(shard.value().to_floats(), apart.values(name))) << rule.name << ", " << name;
    }
  }
}

TEST(Roles, AndNotNamesOrShapesChooseTheRule) {
  Registry registry;
  registry.add_buffer(0, {{.name = "embedding.weight", .shape = {1000, 4}, .role = Role::mlp}});
  registry.add_buffer(0, {{.name = "blocks.0.mlp.up.weight", .shape = {8, 8}, .role = Role::head}});
  const OptimizerConfig config = parse_optimizer_config("{name: muon}");
  const std::vector<ParamSettings> routes = param_settings(config, registry);
  EXPECT_EQ(routes[0].rule->name, "muon");
  EXPECT_EQ(routes[1].rule->name, "adamw");
}

// Diagonal gradients have the axes for eigenvectors, so a refresh only sorts those, and must change no step. The
// largest entry moves from the first axis to the last, and that reverses their order.
TEST(SoapRefresh, CarriesBothMomentsAlongWhenItReordersTheBasis) {
  const auto gradient = [](const ParamInfo& /*param*/, int64_t step, const auto& /*weights*/) {
    return step <= 3 ? std::vector<float>{3, 0, 0, 0, -2, 0, 0, 0, 1} : std::vector<float>{-1, 0, 0, 0, 5, 0, 0, 0, 20};
  };
  const auto soap = [](int frequency) {
    return fmt::format("{{name: soap, lr: 1, eps: 1e-2, precondition_frequency: {}}}", frequency);
  };
  const std::vector<ParamInfo> params{{.name = "w", .shape = {3, 3}}};
  OptimizerRig refreshed(cpu(), soap(2), params);
  OptimizerRig fixed(cpu(), soap(1000), params);
  EXPECT_TRUE(is_close(refreshed.run(10, gradient).values(), fixed.run(10, gradient).values(), 1e-3));
  EXPECT_NEAR(std::abs(fixed.slot("w", "QL")[0]), 1, 1e-5);
  EXPECT_NEAR(std::abs(refreshed.slot("w", "QL")[2]), 1, 1e-5);
}

// The gradient has 13 bits, which neither bf16 nor TF32 would keep.
TEST(SoapRefresh, WorksFromFp32StatisticsWhateverElseIsNarrow) {
  constexpr float kEntry = 1 + 0x1p-12f;
  OptimizerRig rig(cpu(), "{name: soap, shampoo_beta: 0.5, state_dtype: int8}", {{.name = "w", .shape = {1, 2}}},
                   {DType::bf16, false});
  rig.run(2, [&](const ParamInfo&, int64_t, const auto&) { return std::vector{kEntry, kEntry}; });
  EXPECT_TRUE(is_close(rig.slot("w", "R"), std::vector(4, 0.75f * kEntry * kEntry), 1e-6));
}

// Its square is zero in fp32, which with a zero gradient would make 0 / 0. A clamp would turn that into a full step.
TEST(TinyEps, KeepsEveryRuleFinite) {
  int rules = 0;
  for (const RuleInfo& rule : rule_catalog()) {
    for (const char* key : {"eps", "ns_eps"}) {
      const std::string config = fmt::format("{{name: {}, {}: 1e-25, weight_decay: 0}}", rule.name, key);
      if (input_error_of([&] { parse_optimizer_config(config); }) != "no error") continue;  // it has no such key
      OptimizerRig rig(cpu(), config);
      const std::vector<float> start = rig.values();
      EXPECT_TRUE(same_bits(rig.run(3, random_gradients(0)).values(), start)) << config;
      EXPECT_TRUE(all_finite(rig.run(3).values())) << config;
      ++rules;
    }
  }
  EXPECT_GE(rules, 13);
}

TEST(LargeFile, IsReadPast2To31Elements) {
  const TempDir dir;
  constexpr int64_t kCount = (int64_t{1} << 31) + 8;
  const std::string header =
      fmt::format(R"({{"w":{{"dtype":"F32","shape":[{}],"data_offsets":[0,{}]}}}})", kCount, 4 * kCount);
  const auto path = dir.write("w.safetensors", little_endian(header.size(), 4) + little_endian(0, 4) + header);
  std::filesystem::resize_file(path, 8 + header.size() + 4 * (kCount - 1));  // a hole, which takes no space
  std::ofstream(path, std::ios::app | std::ios::binary) << little_endian(0x40400000, 4);

  const Tensor end = Tensor::empty(cpu(), {2});
  SafetensorsFile(path).read_into(end, "w", kCount - 2);
  EXPECT_EQ(end.to_floats(), (std::vector<float>{0, 3}));
}

TEST(LargeTensor, IsComputedOnAndSavedPast2To31Elements) {
  if (!wants_long_tests()) GTEST_SKIP() << "takes 4.5 GB of memory and of disk; set LATHE_LONG_TESTS";
  constexpr int64_t kRows = int64_t{43} * 1024;
  constexpr int64_t kVocab = 50304;
  static_assert(kRows * kVocab > int64_t{1} << 31);
  const TempDir dir;
  {
    const Tensor logits = Tensor::zeros(cpu(), {kRows, kVocab}, DType::bf16);
    const Tensor losses = Tensor::empty(cpu(), {kRows});
    cpu().cross_entropy({losses, {}, logits, Tensor::zeros(cpu(), {kRows}, DType::i32), kVocab, 1});
    EXPECT_NEAR(losses.at(kRows - 1).item(), std::log(kVocab), 1e-4);
    const FileDigest written = write_safetensors(dir / "w", {{"w", logits}});
    EXPECT_EQ(digest_file(dir / "w"), written);
  }
  cpu().allocator().release_cached();

  // The last row's gradient: 1 / V, less 1 at the target.
  const Tensor start = Tensor::empty(cpu(), {2}, DType::bf16);
  SafetensorsFile(dir / "w").read_into(start, "w", (kRows - 1) * kVocab);
  EXPECT_EQ(start.to_floats()[0], -1);
  EXPECT_NEAR(start.to_floats()[1] * kVocab, 1, 1e-2);
}

using AnyRule = Workspace;

TEST_F(AnyRule, GetsTheModelsHiddenMatricesAndLeavesTheRestToItsFallback) {
  const Outcome outcome = train({"optimizer.name=muon", "model.arch=gpt2", "model.tie_embeddings=false"});
  EXPECT_TRUE(mentions(outcome.out, {"muon", "query, key, value", "adamw (fallback)"}));
  int matrices = 0;
  for (const auto& [name, param] : read_manifest(dir / "run/checkpoints/step_00000008").params) {
    const bool is_hidden_matrix = name.starts_with("blocks.") && param.weights.shape.dims() == 2;
    EXPECT_EQ(param.rule, is_hidden_matrix ? "muon" : "adamw") << name;
    matrices += is_hidden_matrix ? 1 : 0;
  }
  EXPECT_EQ(matrices, 6);
}

// At this learning rate no weight moves, so each loss shows only the initial weights and the batch.
TEST_F(AnyRule, StartsFromTheSameWeightsAndReadsTheSameBatches) {
  for (const std::string rule : {"adamw", "kron", "soap"}) {
    ASSERT_TRUE(succeeds(train({"out=" + rule, "optimizer={name: " + rule + ", lr: 1e-30}"})));
    EXPECT_EQ(column("loss", rule), column("loss", "adamw")) << rule;
  }
}

}  // namespace
}  // namespace lathe
