#include <cmath>
#include <map>
#include <sstream>

#include "runtime/base/text.h"
#include "tests/apps/workspace.h"
#include "tests/support/paths.h"

namespace lathe {
namespace {

class Plan : public Workspace {
 protected:
  Record plan(const std::string& config, int ranks, const Words& overrides = {}) const {
    const Outcome outcome = lathe(Words{"plan", config, "--json", "--world-size", std::to_string(ranks)} + overrides);
    EXPECT_TRUE(succeeds(outcome));
    return parse_json_lines(outcome.out).at(0);
  }

  static double total(const Record& plan, const std::string& key) {
    double sum = 0;
    for (int rank = 0; rank < plan["world_size"]; ++rank) sum += plan["ranks." + std::to_string(rank) + "." + key];
    return sum;
  }

  const std::string llama = source_dir() / "configs/llama3-8b.yaml";
};

TEST_F(Plan, CountsAMatrixRulesTemporaries) {
  // Four fp32 copies of each batch: the four 16 x 16 matrices, as large as the two 32 x 16 ones; and the 16 x 32 one.
  EXPECT_EQ(total(plan("tiny.yaml", 1, {"optimizer.name=muon"}), "activation_bytes") -
                total(plan("tiny.yaml", 1), "activation_bytes"),
            4 * 4 * (1024 + 512));
}

// AdamW keeps two fp32 values for each element that a rank owns.
TEST_F(Plan, ListsTheOwnersOfTheStateThatItCounts) {
  const Outcome listed = lathe({"plan", "tiny.yaml", "--world-size", "2", "--owners", "dist.zero_stage=1"});
  ASSERT_TRUE(succeeds(listed));
  EXPECT_TRUE(mentions(listed.out, {"blocks.0.mlp.down.weight"}));
  std::istringstream lines(listed.out.substr(listed.out.find('\n')));
  std::map<std::string, double> elements;
  double count = 0;
  for (std::string rank, first, name; lines >> rank >> first >> count >> name;) elements[rank] += count;
  ASSERT_EQ(elements.size(), 2);
  const Record planned = plan("tiny.yaml", 2, {"dist.zero_stage=1"});
  for (const auto& [rank, owned] : elements) EXPECT_EQ(8 * owned, planned["ranks." + rank + ".state_bytes"]);
}

TEST_F(Plan, TrainChecksTheMemoryThatItCounts) {
  for (const std::string rule : {"adamw", "muon", "soap"}) {
    const Words settings = {"optimizer.name=" + rule, "out=" + rule, "train.threads=1"};
    const auto planned = static_cast<int64_t>(total(plan("tiny.yaml", 1, settings), "activation_bytes"));
    EXPECT_TRUE(mentions(train(settings).out, {"about " + format_bytes(planned) + " of activations"}));
  }
}

TEST_F(Plan, CountsCudnnsWorkspaceOnAGpu) {
  const auto gpt2 = [&](const Words& settings) {
    return plan(source_dir() / "configs/bench/gpt2-gpu.yaml", 1, settings);
  };
  const Record ordered = gpt2({"device=cuda"});
  const Record unordered = gpt2({"device=cuda", "train.deterministic_attention=false"});
  // Each of 64 x 12 x 1024 queries has 1024 scores in bf16, or a gradient of 64 in fp32.
  EXPECT_NEAR(ordered["attention_workspace_bytes"], 64 * 12 * 1024 * 2048.0, 1e7);
  EXPECT_EQ(total(ordered, "activation_bytes") - total(unordered, "activation_bytes"), 64 * 12 * 1024 * (2048.0 - 256));
  // A chunk is a sequence of its own to cuDNN, if it divides the length. One layer without chunks needs it all.
  const auto workspace = [&](const std::string& chunk, const std::string& layers) -> double {
    return gpt2({"device=cuda", "model.chunk=" + chunk, "model.local_layers=" + layers})["attention_workspace_bytes"];
  };
  EXPECT_NEAR(workspace("256", "[1]"), 64 * 12 * 1024 * 512.0, 1e7);
  EXPECT_EQ(workspace("300", "[1]"), 0);
  EXPECT_EQ(workspace("256", "[1,0]"), ordered["attention_workspace_bytes"]);
  EXPECT_EQ(gpt2({"device=cpu"})["attention_workspace_bytes"], 0);
  EXPECT_EQ(gpt2({"device=cuda", "train.precision=fp32"})["attention_workspace_bytes"], 0);
  EXPECT_TRUE(fails(2, lathe({"plan", "tiny.yaml", "train.deterministic_attention=false", "dist.reproducible=true"}),
                    {"train.deterministic_attention", "dist.reproducible"}));
}

TEST_F(Plan, CountsAdamsStateOnceWhenShardedAndOnEachRankWhenNot) {
  const double parameters = 2 * 256 * 16 + 4 * 16 * 16 + 3 * 16 * 32 + 3 * 16;
  const Record alone = plan("tiny.yaml", 1);
  EXPECT_EQ(alone["parameters"], parameters);
  EXPECT_EQ(alone["comm_bytes_per_step"], 0);
  EXPECT_EQ(total(plan("tiny.yaml", 4, {"dist.zero_stage=0"}), "state_bytes"), 4 * 8 * parameters);

  // Every fp32 gradient comes in from three ranks, and every weight goes out to three.
  const Record sharded = plan("tiny.yaml", 4);
  EXPECT_EQ(total(sharded, "state_bytes"), 8 * parameters);
  EXPECT_EQ(sharded["comm_bytes_per_step"], 2 * 3 * 4 * parameters);
  EXPECT_EQ(total(sharded, "activation_bytes"), total(alone, "activation_bytes"));
  for (const char* key : {"param_bytes", "grad_bytes", "optimizer_flops"}) EXPECT_GT(total(sharded, key), 0) << key;
  EXPECT_FALSE(exists("run"));
}

TEST_F(Plan, BalancesMuonOn64GpusWithNeitherGpuNorData) {
  const Record muon = plan(llama, 64);
  EXPECT_EQ(muon["parameters"], 8'030'261'248);
  EXPECT_EQ(muon.texts.at("precision"), "bf16");
  EXPECT_LE(muon["imbalance.optimizer_flops"], 1.1);
  EXPECT_LE(muon["imbalance.state_bytes"], 1.1);
  EXPECT_EQ(muon["largest_piece.elements"], 4096 * 14336);
  EXPECT_EQ(muon["comm_bytes_per_step"], plan(llama, 64, {"optimizer.name=adamw"})["comm_bytes_per_step"]);
}

// The totals are those of the published checkpoints. The active counts were published as 37B and 17B, rounded down.
TEST_F(Plan, CountsTheFullSizeModelsUnderEachKindOfRule) {
  struct Model {
    const char* file;
    int ranks;
    double parameters;
    double active_billions;
  };
  for (const Model& model :
       {Model{"deepseek-v3.yaml", 2048, 671'026'404'352, 37}, Model{"qwen3-32b.yaml", 256, 32'762'123'264, 32},
        Model{"llama4-17bx16e.yaml", 512, 107'769'861'120, 17}}) {
    for (const std::string rule : {"adamw", "muon", "soap"}) {
      const Record planned = plan(source_dir() / "configs" / model.file, model.ranks, {"optimizer.name=" + rule});
      EXPECT_EQ(planned["parameters"], model.parameters) << model.file;
      EXPECT_EQ(std::floor(planned["active_parameters"] / 1e9), model.active_billions) << model.file;
      if (rule != "adamw") continue;
      EXPECT_EQ(total(planned, "state_bytes"), 8 * model.parameters) << model.file;
    }
  }
}

TEST_F(Plan, ListsASmallWorldAndSummarisesALargeOne) {
  EXPECT_TRUE(mentions(lathe({"plan", "tiny.yaml", "--world-size", "2"}).out, {"activations", "\n1  ", "max/mean"}));
  const std::string large = lathe({"plan", llama, "--world-size", "1024"}).out;
  EXPECT_TRUE(mentions(large, {"\nmin ", "\nmax/mean", "cannot be cut is 58.7M elements"}));
  EXPECT_EQ(large.find("\n1  "), std::string::npos);
}

TEST_F(Plan, WarnsOfABatchThatTrainWouldRefuse) {
  EXPECT_TRUE(fails(0, lathe({"plan", "tiny.yaml", "--world-size", "3"}), {"the 3 ranks", "3 or 6", "a batch of 6"}));
  EXPECT_TRUE(fails(2, lathe({"plan", "tiny.yaml", "--world-size", "0"}), {"--world-size", "at least 1"}));
  EXPECT_TRUE(fails(2, lathe({"plan", "tiny.yaml", "--world-size", "4", "dist.shard_size=3"}), {"dist.shard_size"}));
}

}  // namespace
}  // namespace lathe
