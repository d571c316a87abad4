// Pipelines and expert parallelism against one process.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>

#include "dist/comm/agree.h"
#include "optim/config.h"
#include "tests/mpi/comparison.h"
#include "tests/mpi/worlds.h"
#include "tests/support/temp_dir.h"

namespace lathe {
namespace {

constexpr std::array kStateTypes{"fp32", "bf16", "int8"};

// Each use gives a rule another state type, and fp32 or bf16 weights.
ShardedRun run_of(const char* model, const std::string& rule, size_t turn) {
  const bool needs_masters = parse_optimizer_config("{" + rule + "}").main.traits.estimates_lr;
  return {.model = model,
          .optimizer = fmt::format("{{{}, state_dtype: {}}}", rule, kStateTypes.at(turn % 3)),
          .precision = {turn % 3 == 0 ? DType::f32 : DType::bf16, turn % 3 == 1 || needs_masters},
          .recompute = turn % 2 == 1};
}

TEST(Layouts, EveryRuleGivesTheBitsOfOneProcessInAPipeline) {
  const std::vector<std::string> rules = every_rule();
  on_worlds({4}, [&](Communicator& world) {
    for (size_t i = 0; i < rules.size(); ++i) {
      const int zero = static_cast<int>(i % 4);
      EXPECT_EQ(first_difference(run_of(kDeepDense, rules[i], i), world, {pipeline(4), pipeline(2, 1, 1, zero)}), "")
          << rules[i];
      EXPECT_EQ(first_difference(run_of(kDeepTied, rules[i], i + 1), world, at_every_zero_stage(pipeline(2, 2))), "")
          << rules[i];
      EXPECT_EQ(first_difference(run_of(kDeepMoe, rules[i], i + 2), world, {pipeline(2, 2, 1, zero)}), "") << rules[i];
    }
  });
}

TEST(Layouts, SoDoesItWithHostedExperts) {
  const std::vector<std::string> rules = every_rule();
  on_worlds({4}, [&](Communicator& world) {
    for (size_t i = 0; i < rules.size(); ++i) {
      const std::vector layouts{pipeline(1, 1, 4, static_cast<int>(i % 4)),
                                pipeline(1, 1, 2, static_cast<int>((i + 2) % 4))};
      EXPECT_EQ(first_difference(run_of(kDeepMoe, rules[i], i), world, layouts), "") << rules[i];
    }
  });
}

TEST(Layouts, SoDoesItWithBothAtEveryZeroStage) {
  const std::vector<std::string> rules = every_rule();
  on_worlds({8}, [&](Communicator& world) {
    for (size_t i = 0; i < rules.size(); ++i) {
      EXPECT_EQ(first_difference(run_of(kDeepMoe, rules[i], i + 1), world, at_every_zero_stage(pipeline(2, 2, 2))), "")
          << rules[i];
    }
  });
}

// The rules take turns through the models and the ZeRO stages.
TEST(Layouts, SoDoesItInFp8) {
  const std::vector<std::string> rules = every_rule();
  on_worlds({4}, [&](Communicator& world) {
    for (size_t i = 0; i < rules.size(); ++i) {
      const int zero = static_cast<int>(i / 2 % 4);
      const bool is_sparse = i % 2 == 0;
      ShardedRun run = run_of(is_sparse ? kDeepMoe : kDeepTied, rules[i], 1 + i / 2 % 2);
      run.precision.fp8 = true;
      const std::vector layouts{pipeline(1, 1, 1, 3 - zero), pipeline(2, 2, is_sparse ? 2 : 1, zero)};
      EXPECT_EQ(first_difference(run, world, layouts), "") << rules[i];
    }
  });
}

// With shard groups of 2, 3 and 6 and experts over 2 ranks, the experts' groups have 1, 3 and 3.
TEST(Layouts, SoDoShardGroupsAndEveryCut) {
  on_worlds({6}, [](Communicator& world) {
    for (const char* rule : {"{name: lamb}", "{name: prodigy}", "{name: muon}"}) {
      std::vector<DistConfig> layouts;
      for (const int64_t size : {1, 2, 3, 6}) {
        layouts.push_back(pipeline(1, 1, 2, size == 2 ? 1 : 3));
        layouts.back().shard_size = size;
      }
      for (const std::vector<int64_t>& cuts : {std::vector<int64_t>{0, 1}, {0, 3}, {2, 3}}) {
        layouts.push_back(pipeline(3, 1, 2, 3));
        layouts.back().pipeline_cuts = cuts;
      }
      EXPECT_EQ(first_difference({.model = kDeepMoe, .optimizer = rule, .micro_batches = 9}, world, layouts), "")
          << rule;
    }
  });
}

TEST(Layouts, SoDoTheOtherWaysToRouteAndQkClip) {
  const std::string sizes = "{vocab_size: 67, layers: 3, dim: 24, heads: 2, hidden: 8, init_std: 0.3, ";
  const std::vector<ShardedRun> runs{
      {.model = sizes + "moe: {experts: 4, top_k: 2, aux_loss: 0.1, aux_scope: micro_batch}}",
       .optimizer = "{qk_clip: 1}"},
      {.model = sizes + "tie_embeddings: true, moe: {experts: 4, top_k: 1, aux_loss: 0, weigh_inputs: true}}",
       .optimizer = "{groups: [{match: '*experts.up*', freeze: true}, {match: 'blocks.1.*', freeze: true}]}"},
      {.model =
           sizes + "activation: gelu, latent: {kv_rank: 8}, moe: {experts: 8, top_k: 2, groups: 2, top_groups: 1}}",
       .optimizer = "{name: muon, qk_clip: 1}",
       .recompute = true}};
  on_worlds({8}, [&](Communicator& world) {
    for (const ShardedRun& run : runs) {
      EXPECT_EQ(first_difference(run, world, {pipeline(4, 1, 2), pipeline(2, 2, 2, 3), pipeline(2, 1, 4, 2)}), "")
          << run.model;
    }
  });
}

// As in NVIDIA/Megatron-LM#1517, where a run saved at P = 4 could not be read at X = 4. The rules take turns through
// the layouts, so that each layout reads the checkpoints of every other.
TEST(Layouts, EveryRuleResumesInOthers) {
  const std::vector layouts{pipeline(4), pipeline(1, 1, 4), pipeline(2, 2, 2, 3), pipeline(1, 1, 2, 2), pipeline(1)};
  const std::vector<std::string> rules = every_rule();
  const TempDir dir;
  on_worlds({4}, [&](Communicator& world) {
    const std::string folder = from_first_rank(world, dir.path());
    for (size_t i = 0; i < rules.size(); ++i) {
      ShardedRun run = run_of(kDeepMoe, rules[i], i + 2);
      run.micro_batches = 3;
      run.checkpoints = fmt::format("{}/{}", folder, i);
      ShardedResult resumed;
      for (size_t leg = 0; leg < 3; ++leg) {
        run.dist = layouts[(i + leg * (1 + i / 5 % 4)) % 5];
        run.dist.reproducible = true;
        run.steps = static_cast<int64_t>(leg) + 2;
        resumed = train_sharded(run, world, cpu());
      }
      if (world.rank() > 0) continue;
      run.checkpoints.clear();
      run.dist = layout(0, true);
      EXPECT_EQ(resumed.grad_norms.size(), 1) << "it started over";
      EXPECT_TRUE(resumed.bytes == train_sharded(run, single_process(), cpu()).bytes) << rules[i];
    }
  });
}

TEST(Layouts, TheDefaultModeAgreesToRounding) {
  on_worlds({4, 8}, [](Communicator& world) {
    for (const char* rule : {"{name: sgd, lr: 1}", "{name: muon, ns_steps: 1, fallback: {name: lamb, eps: 1e-3}}"}) {
      const auto run = [&](const char* model) {
        return ShardedRun{.model = model, .optimizer = rule, .steps = 2, .micro_batches = 16};
      };
      expect_close_to_one_process(run(kDeepTied), world, at_every_zero_stage(pipeline(2, 2)));
      expect_close_to_one_process(run(kDeepMoe), world, at_every_zero_stage(pipeline(2, 2, 2)));
      expect_close_to_one_process(run(kDeepMoe), world, at_every_zero_stage(pipeline(1, 1, 4)));
    }
  });
}

}  // namespace
}  // namespace lathe
