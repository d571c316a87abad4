// Reading a sweep file, and placing its trials.
#include "apps/sweep/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "apps/sweep/fork.h"
#include "apps/sweep/planner.h"
#include "apps/sweep/tally.h"
#include "apps/sweep/workers.h"
#include "tests/apps/workspace.h"

namespace lathe {
namespace {

using Numbers = std::vector<int64_t>;

class SweepFile : public Workspace {
 protected:
  // tiny.yaml has 8 steps of 4 x 16 tokens, and AdamW at 0.01.
  SweepConfig load(const std::string& section, Words overrides = {}) const {
    overrides.emplace_back("model.vocab_size=256");
    return load_sweep_config(dir.write("s.yaml", "extends: tiny.yaml\nsweep: {" + section + "}\n"), overrides);
  }
  std::string error(const std::string& section, const Words& overrides = {}) const {
    return input_error_of([&] { load(section, overrides); });
  }
};

TEST_F(SweepFile, AnArmLiesBetweenTheBaseAndTheCommandLine) {
  const SweepConfig config = load("arms: {a: {model.dim: 32, model: {layers: 2}, train.grad_clip: 3}}",
                                  {"train.grad_clip=5", "out=elsewhere", "seed=7"});
  const RunConfig run = config.arms[0].config_at({}, 512);
  EXPECT_EQ(run.model.heads, 2);
  EXPECT_EQ(run.model.dim, 32);
  EXPECT_EQ(run.model.layers, 2);
  EXPECT_EQ(run.train.grad_clip, 5);
  EXPECT_EQ(config.out, "elsewhere");
  EXPECT_EQ(config.seeds, Numbers{7});
}

TEST_F(SweepFile, AnotherBatchSizeGetsTheSameTokens) {
  const SweepConfig config = load(
      "arms: {a: {train.batch_size: 8}, b: {search: {train.batch_size: [2, 4]}}, c: {train.steps: 3}, "
      "d: {tokens: [2e3, 1_000]}}");
  EXPECT_EQ(config.arms[0].budgets, Numbers{512});
  EXPECT_EQ(config.arms[1].config_at({0}, config.arms[1].budgets[0]).train.steps, 16);
  EXPECT_EQ(config.arms[2].budgets, Numbers{192});
  EXPECT_EQ(config.arms[3].budgets, (Numbers{1000, 2000}));
}

TEST_F(SweepFile, CountsAreNumbersExceptAsPathsAndArmsMayMerge) {
  dir.write("10B", sentences(50, 1));
  dir.write("2B", sentences(50, 2));
  const SweepConfig config = load(
      "arms: {a: &a {train.tokens: 1.5k, search: {model.rope_theta: [1M, 20k, 5000], data.train: [10B, 2B]}}, "
      "b: {<<: *a, train.tokens: 2k}, c: {tokens: [1M, 512k]}}");
  EXPECT_EQ(config.arms[0].budgets, Numbers{1500});
  EXPECT_EQ(config.arms[1].budgets, Numbers{2000});
  EXPECT_EQ(config.arms[2].budgets, (Numbers{512'000, 1'000'000}));
  const std::vector<Axis>& axes = config.arms[1].space.axes;
  EXPECT_EQ(axes[0].at(1).value().text, "20000");
  EXPECT_EQ(axes[0].at(3).value().text, "50000000");
  EXPECT_EQ(axes[1].at(0).value().text, "10B");
  for (const char* sweep : {"arms: {a: {train.seq_len: 1k}}", "arms: {a: {search: {train.seq_len: [1k, 2k]}}}"}) {
    EXPECT_TRUE(mentions(input_error_of([&] { load(sweep); }), {"train.seq_len = 1k", "1024s"})) << sweep;
  }
}

TEST_F(SweepFile, ArmsAddToTheSharedSearchReplaceItOrDropIt) {
  const SweepConfig config = load(
      "search: {optimizer.lr: [1e-2, 2e-2, 4e-2]}, arms: {a: {}, b: {search: {optimizer.lr: null}}, "
      "c: {optimizer: {name: muon}, search: {optimizer.lr: {factor: 2}, optimizer.fallback.lr: [1, 2, 3]}}}");
  const auto start_of = [&](int arm) { return describe(config.arms[arm].values_at(config.arms[arm].space.start)); };
  EXPECT_EQ(start_of(0), "lr=0.01");  // the configured value, since it is listed
  EXPECT_EQ(start_of(1), "");
  EXPECT_EQ(start_of(2), "lr=0.02 fallback.lr=2");  // Muon's default, and the middle
  EXPECT_EQ(config.arms[2].config_at({1, 2}, 512).optimizer.fallback->lr, 3);
}

TEST_F(SweepFile, ExtensionsStayAmongTheNumbersThatAKeyTakes) {
  const Arm arm = load(
                      "arms: {a: {search: {optimizer.beta2: [0.9, 0.95], model.hidden: [20, 30], "
                      "train.grad_clip: [2, 3], optimizer.lr: [0.25, 0.5], model.layers: {factor: 1.6}}}}")
                      .arms[0];
  EXPECT_EQ(describe(arm.values_at({2, -1, 2, 2, 1})), "beta2=0.975 hidden=13 grad_clip=4.5 lr=1 layers=2");
}

TEST_F(SweepFile, TheCommandLineReplacesASearchOrTheBudgets) {
  const std::string file = "tokens: 64, arms: {a: {search: {optimizer.lr: [1, 2]}, tokens: [128, 256]}}";
  const Arm arm = load(file, {"sweep.arms.a.search.optimizer.lr=[3]", "train.steps=3"}).arms[0];
  EXPECT_EQ(describe(arm.values_at(arm.space.start)), "lr=3");
  EXPECT_EQ(arm.budgets, Numbers{192});
}

TEST_F(SweepFile, OnlyPicksArmsInTheFilesOrder) {
  const SweepConfig config = load("arms: {a: {}, b: {}, c: {}}", {"sweep.only=[c, a]"});
  ASSERT_EQ(config.arms.size(), 2);
  EXPECT_EQ(config.arms[0].name + config.arms[1].name, "ac");
}

TEST_F(SweepFile, MistakesAreNamedWithTheirPlaceAndAFix) {
  EXPECT_TRUE(mentions(error(""), {"sweep.arms", "no arm"}));
  EXPECT_TRUE(mentions(error("seed: 1, arms: {a: {}}"), {"s.yaml:2", "sweep.seed", "seeds"}));
  EXPECT_TRUE(mentions(error("arms: {a: null}"), {"arm a", "write {}"}));
  EXPECT_TRUE(mentions(error("arms: {a: {optimizer.lrr: 1}}"), {"arm a", "s.yaml:2", "optimizer.lrr"}));
  EXPECT_TRUE(mentions(error("arms: {a: {seed: 2}}"), {"cannot set seed"}));
  EXPECT_TRUE(mentions(error("seeds: [1, 1], arms: {a: {}}"), {"sweep.seeds", "twice"}));
  EXPECT_TRUE(mentions(error("tokens: [1.5], arms: {a: {}}"), {"s.yaml:2", "sweep.tokens"}));
  EXPECT_TRUE(mentions(error("only: b, arms: {a: {}}"), {"sweep.only", "b, which is not an arm"}));
  EXPECT_TRUE(mentions(error("gpus: 4, arms: {a: {}}"), {"sweep.gpus", "list"}));
  EXPECT_TRUE(mentions(error("launcher: \"srun -J 'a b'\", arms: {a: {}}"), {"sweep.launcher", "write a list"}));
  EXPECT_TRUE(mentions(error("arms: {a: {}}", {"data.val=null"}), {"data.val", "validation loss"}));
  EXPECT_TRUE(mentions(error("arms: {a: {optimizer.name: soap, model.base_dim: 8}}"), {"arm a", "no known factors"}));
  EXPECT_TRUE(mentions(error("arms: {a: {optimizer: {name: prodigy, qk_clip: 9}}}"), {"arm a", "qk_clip would move"}));
  EXPECT_TRUE(mentions(error("arms: {a: {train.stop_after: 2}}"), {"train.stop_after"}));
  EXPECT_TRUE(mentions(input_error_of([&] { load_sweep_config(dir / "tiny.yaml", {}); }), {"no `sweep` section"}));
}

TEST_F(SweepFile, MistakesInASearchAreNamedToo) {
  const auto searching = [&](const std::string& search) { return error("arms: {a: {search: {" + search + "}}}"); };
  EXPECT_TRUE(mentions(searching("fallback.lr: [1, 2]"), {"s.yaml:2", "optimizer.fallback.lr"}));
  EXPECT_TRUE(mentions(searching("optimizer.lr: {factor: 2, extension: 1}"), {"extension", "extensions"}));
  EXPECT_TRUE(mentions(searching("optimizer.lr: 1"), {"must be a list"}));
  EXPECT_TRUE(mentions(searching("optimizer.lr: []"), {"must be a list"}));
  EXPECT_TRUE(mentions(searching("optimizer.lr: [1e-3, 0.001]"), {"0.001 twice"}));
  EXPECT_TRUE(mentions(searching("optimizer.beta1: [0.8, 0.9, 1.5]"), {"s.yaml:2", "optimizer.beta1", "1.5"}));
  EXPECT_TRUE(mentions(searching("schedule.name: {factor: 2}"), {"positive number"}));
  EXPECT_TRUE(mentions(searching("train.steps: [1, 2]"), {"sweep.tokens"}));
  // Each value works with the other key's start, and only the grid meets 6 heads at a width of 16.
  const std::string shapes = "arms: {a: {model.dim: 48, search: {model.dim: [16, 48], model.heads: [2, 6]}}}";
  EXPECT_EQ(error(shapes), "no error");
  EXPECT_TRUE(mentions(error("method: grid, " + shapes), {"model.heads"}));
}

TEST_F(SweepFile, NoSettingIsIgnored) {
  EXPECT_TRUE(mentions(error("arms: {a: {search: {optimizer.lr: [1, 2]}}}", {"optimizer.lr=3"}), {"no effect"}));
  EXPECT_TRUE(mentions(error("tokens: 64, arms: {a: {train.steps: 3}}"), {"no effect", "sweep.tokens"}));
  EXPECT_TRUE(mentions(error("arms: {a: {}}", {"train.steps=3", "sweep.tokens=64"}), {"no effect", "sweep.tokens"}));
  EXPECT_TRUE(mentions(error("seeds: [1, 2], arms: {a: {}}", {"seed=3"}), {"no effect", "sweep.seeds"}));
  EXPECT_TRUE(mentions(error("seeds: [1, 2], arms: {a: {}}", {"seed=3", "sweep.seeds=null"}), {"no error"}));
  EXPECT_TRUE(mentions(error("arms: {a: {}}", {"seed=3", "sweep.seeds=[1]"}), {"no effect"}));
  EXPECT_TRUE(mentions(error("method: grid, threshold: 1, arms: {a: {}}"), {"sweep.threshold", "coordinate"}));
}

TEST_F(SweepFile, ASizeLiesBetweenTheBaseAndTheArm) {
  const SweepConfig config = load(
      "tokens: 640, sizes: {z: {model: {dim: 32}, train.grad_clip: 2}, y: {model.dim: 64, tokens: [256, 128]}}, "
      "arms: {a: {}, b: {train.grad_clip: 3, tokens: 192}}");
  EXPECT_EQ(config.sizes, (Words{"z", "y"}));
  Words arms;
  for (const Arm& arm : config.arms) {
    const RunConfig run = arm.config_at({}, arm.budgets[0]);
    arms.push_back(
        fmt::format("{}{} {} {} {}", arm.name, arm.size, run.model.dim, run.train.grad_clip, arm.budgets[0]));
  }
  EXPECT_EQ(arms, (Words{"az 32 2 640", "ay 64 1 128", "bz 32 3 192", "by 64 3 192"}));
}

// A block has 4 C^2 + 3 C 32 weights and two norms, and the last norm adds C: 2,608 at C = 16, and 7,264 at 32.
TEST_F(SweepFile, TokensPerParameterAreRoundedToTheStepsOfTheBase) {
  const std::string file =
      "tokens_per_parameter: [2, 0.5], sizes: {s: {}, l: {model.dim: 32}}, "
      "arms: {a: {}, b: {train.batch_size: 3, model.tie_embeddings: true}, c: {tokens_per_parameter: 1}}";
  const std::vector<Arm> arms = load(file).arms;
  EXPECT_EQ(arms[0].budgets, (Numbers{20 * 64L, 82 * 64L}));
  EXPECT_EQ(arms[1].budgets, (Numbers{57 * 64L, 227 * 64L}));
  EXPECT_EQ(arms[3].budgets, arms[1].budgets);
  EXPECT_EQ(arms[4].budgets, Numbers{41 * 64L});
  EXPECT_EQ(load(file, {"sweep.tokens=128"}).arms[1].budgets, Numbers{128});

  // Of 4 experts a token meets 2, and the router's 4 x 16 weights.
  const Arm moe = load("arms: {a: {model.moe: {experts: 4, top_k: 2}}}").arms[0];
  EXPECT_EQ(non_embedding_parameters(moe), 2608 + 3 * 16 * 32 + 4 * 16);
  const std::vector<Arm> uneven =
      load(
          "tokens_per_parameter: [1, 2, 4], sizes: {s: {}, l: {model.dim: 32, tokens_per_parameter: 2}}, arms: {a: {}}")
          .arms;
  EXPECT_EQ(corresponding_budget(uneven[1], 0, uneven[0]), 82 * 64);
}

TEST_F(SweepFile, MistakesInSizesAreNamed) {
  const auto with = [&](const std::string& keys) { return error(keys + ", arms: {a: {}}"); };
  EXPECT_TRUE(mentions(with("sizes: [64, 128]"), {"s.yaml:2", "sweep.sizes"}));
  EXPECT_TRUE(mentions(with("sizes: {}"), {"has no size"}));
  EXPECT_TRUE(mentions(with("sizes: {s: 64}"), {"s.yaml:2", "model.dim: 64"}));
  EXPECT_TRUE(mentions(with("sizes: {s: {model.dmi: 64}}"), {"arm a (s)", "model.dmi"}));
  EXPECT_TRUE(mentions(with("sizes: {s: {seed: 2}}"), {"a size cannot set seed"}));
  EXPECT_TRUE(mentions(with("sizes: {s: {search: {}}}"), {"sweep.sizes.s.search"}));
  EXPECT_TRUE(mentions(with("search: {optimizer.lr: [1, 2]}, sizes: {s: {optimizer.lr: 1}}"), {"no effect"}));
  EXPECT_TRUE(mentions(with("tokens: 64, sizes: {s: {train.steps: 2}}"), {"no effect", "sweep.tokens"}));
  EXPECT_TRUE(mentions(with("tokens: 64, tokens_per_parameter: 1"), {"both give"}));
  EXPECT_TRUE(mentions(with("tokens_per_parameter: 0.001"), {"s.yaml:2", "budget of 0"}));
  EXPECT_TRUE(mentions(with("tokens_per_parameter: [1, 1.001]"), {"1.001", "another length"}));
}

// The best rate is 0.04 at the first size, where `b` always diverges, and 0.16 at the second.
TEST_F(SweepFile, TheSearchesOfSizesDoNotDependOnTheOrderOfTrials) {
  const SweepConfig config =
      load("sizes: {s: {}, l: {model.dim: 32}}, search: {optimizer.lr: {factor: 2}}, arms: {a: {}, b: {}}",
           {"data.train=" + (dir / "train.txt").string(), "data.val=" + (dir / "val.txt").string()});
  for (const bool last_first : {false, true}) {
    Planner planner(config, true);
    SweepPlan plan = planner.plan();
    for (; !plan.record.is_complete; plan = planner.plan()) {
      if (last_first) std::ranges::reverse(plan.trials);
      TrialRecord& trial =
          (*std::ranges::find_if(plan.trials, [](const Trial* each) { return !each->record.has_ended(); }))->record;
      trial.state = trial.arm == "b" && trial.size == "s" ? TrialState::diverged : TrialState::finished;
      if (trial.state == TrialState::diverged) continue;
      trial.loss = std::abs(std::log(std::stod(trial.values[0].value) / (trial.size == "s" ? 0.04 : 0.16)));
    }
    std::map<std::string, std::string> rates;
    for (const TrialRecord& trial : plan.record.trials) rates[trial.arm + trial.size] += trial.values[0].value + " ";
    EXPECT_EQ(rates["al"], "0.04 0.02 0.08 0.16 0.32 ");
    EXPECT_EQ(rates["bl"], "0.01 0.005 0.02 0.04 0.08 0.16 0.32 ");
  }
}

TEST_F(SweepFile, BudgetsForkWhereTheFirstDecayBeginsUnlessTheirRunsDifferEarlier) {
  const auto forks = [&](const std::string& arm) {
    return find_forks(load("tokens: [640, 1280], arms: {a: {schedule.name: wsd, " + arm + "}}").arms[0], {});
  };
  const auto steps = [&](const std::string& arm) {
    Numbers result;
    for (const Fork& fork : forks(arm).by_budget) result.push_back(fork.step);
    return result;
  };
  const std::string muon = "optimizer.name: muon, schedule.fallback: ";
  EXPECT_EQ(steps(""), (Numbers{8, 16}));
  EXPECT_EQ(steps("schedule.warmup_steps: null"), (Numbers{8, 16}));
  EXPECT_EQ(steps("schedule.decay_fraction: 0.01"), (Numbers{9, 19}));
  EXPECT_EQ(steps("train.batch_ramp: {from: 2, tokens: 128}"), (Numbers{10, 18}));
  EXPECT_EQ(steps(muon + "{name: wsd, decay_fraction: 0.5}"), (Numbers{5, 10}));
  EXPECT_TRUE(mentions(forks(muon + "{name: cosine, warmup_steps: 0}").obstacle, {"schedule.fallback"}));
  EXPECT_TRUE(mentions(forks("schedule.warmup_fraction: 0.3").obstacle, {"schedule.warmup_steps, such as 3"}));
  EXPECT_TRUE(mentions(forks("optimizer.beta1: {from: 0.8, to: 0.9, fraction: 0.5}").obstacle, {"optimizer.beta1"}));
  EXPECT_EQ(steps("optimizer.beta1: {from: 0.8, to: 0.9, steps: 5}"), (Numbers{8, 16}));
}

TEST_F(SweepFile, UnderWsdEveryBudgetTakesTheDefaultWarmUpOfTheSmallest) {
  const std::string arms = "arms: {a: {schedule: {name: wsd, warmup_steps: null}}}";
  EXPECT_EQ(load("tokens: [6400, 64000], " + arms).arms[0].config_at({}, 64'000).schedule.warmup_steps,
            load("tokens: 6400, " + arms).arms[0].config_at({}, 6400).schedule.warmup_steps);
}

// A second layer adds 6 (4 x 16^2 + 3 x 16 x 32) + 12 x 16 x 16 = 18432 FLOPs to a token's 43008.
TEST_F(SweepFile, AnArmIsExpectedToTakeItsOwnTimeOrThatOfTheOthersFlops) {
  const std::vector<Arm> arms = load("arms: {a: {}, b: {model.layers: 2}}").arms;
  Tally tally;
  EXPECT_FALSE(tally.seconds_for(arms[0], 100));
  tally.add(arms[0], 1000, 1000, 7);
  EXPECT_NEAR(tally.seconds_for(arms[1], 1000).value_or(0), 10, 1e-9);
  tally.add(arms[1], 500, 500, 20);
  EXPECT_NEAR(tally.seconds_for(arms[1], 1000).value_or(0), 40, 1e-9);
  EXPECT_NEAR(tally.seconds_for(arms[0], 2000).value_or(0), 14, 1e-9);
}

// Each worker as "GPUs/threads".
Words layout(const Placement& placement, const Hardware& hardware, int64_t threads = 1, int64_t trials = 100) {
  Words workers;
  for (Worker worker : make_workers(placement, hardware, threads, trials)) {
    workers.push_back(worker.environment["CUDA_VISIBLE_DEVICES"] + "/" + worker.environment["OMP_NUM_THREADS"]);
  }
  return workers;
}

TEST(Workers, CoresAreSplitAmongTheTrials) {
  EXPECT_EQ(layout({}, {3, {}}), (Words{"/1", "/1", "/1"}));
  EXPECT_EQ(layout({}, {8, {}}, 4), (Words{"/4", "/4"}));
  EXPECT_EQ(layout({}, {8, {}}, 1, 2), (Words{"/4", "/4"}));
  EXPECT_EQ(layout({}, {2, {}}, 4), Words{"/2"});
  Placement placement;
  placement.jobs = 1;
  EXPECT_EQ(layout(placement, {8, {}}), Words{"/8"});
}

TEST(Workers, OnlyATrialThatRunsAloneMayPinItsThreads) {
  EXPECT_FALSE(make_workers({}, {8, {}}, 1, 1)[0].environment.contains("OMP_PROC_BIND"));
  EXPECT_EQ(make_workers({}, {8, {}}, 1, 3)[2].environment.at("OMP_PROC_BIND"), "false");
}

TEST(Workers, EachTrialGetsItsOwnGpus) {
  const Hardware hardware{8, {"4", "5", "6", "7"}};
  EXPECT_EQ(layout({}, hardware), (Words{"4/2", "5/2", "6/2", "7/2"}));
  Placement placement;
  placement.gpus_per_trial = 2;
  EXPECT_EQ(layout(placement, hardware), (Words{"4,5/2", "6,7/2"}));
  EXPECT_EQ(make_workers(placement, hardware, 1, 1)[0].arguments, (Words{"--gpus", "2"}));
  placement.gpus = {"5", "6", "7"};
  EXPECT_TRUE(mentions(input_error_of([&] { layout(placement, hardware); }), {"does not divide 3 GPUs"}));
  EXPECT_TRUE(mentions(input_error_of([&] { layout(placement, {8, {}}); }), {"would use no GPU"}));
}

TEST(Workers, ALauncherPlacesOneTrialAtATimeByItself) {
  Placement placement;
  placement.launcher = {"srun"};
  EXPECT_EQ(layout(placement, {8, {"0", "1"}}), Words{"/"});
}

}  // namespace
}  // namespace lathe
