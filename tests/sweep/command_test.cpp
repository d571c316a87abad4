// `lathe sweep` as a user runs it, on trials of a few steps.
#include <sched.h>

#include <csignal>
#include <iterator>
#include <set>
#include <sstream>

#include "apps/sweep/trial_process.h"
#include "apps/train/config_file.h"
#include "tests/sweep/sweep.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

TEST_F(Sweep, TunesEachArmAndRepeatsItsWinner) {
  write(
      "jobs: 2, seeds: [5, 6], threshold: 0, extensions: 1, arms: {slow: {search: {optimizer.lr: [1e-4, 2e-4]}}, "
      "'../half width': {train.precision: bf16, tokens: [128, 256]}}");
  const Outcome outcome = sweep();
  ASSERT_TRUE(fails(0, outcome, {"slow at 512 tokens is best at the edge", "optimizer.lr"}));

  Words trials;
  for (const TrialRecord& trial : record().trials) {
    trials.push_back(describe(trial.values) + " " + std::to_string(trial.tokens) + " " + std::to_string(trial.seed));
    EXPECT_EQ(trial.role, trial.seed == 5 ? TrialRole::tuning : TrialRole::repeat);
    EXPECT_EQ(trial.loss, column("val_loss", "out/" + trial.folder).back());
    EXPECT_EQ(column("tokens", "out/" + trial.folder).back(), trial.tokens);
    EXPECT_EQ(checkpoints("out/" + trial.folder).empty(), trial.arm == "slow" && trial.values[0].value != "0.0004");
    EXPECT_GT(trial.processor_seconds, 0);
  }
  // At learning rates this low, higher is better.
  EXPECT_EQ(trials, (Words{"lr=0.0001 512 5", "lr=0.0002 512 5", "lr=0.0004 512 5", "lr=0.0004 512 6", " 128 5",
                           " 128 6", " 256 5", " 256 6"}));
  EXPECT_EQ("out/" + record().arms[0].winners.at(0).folder, folder(2));
  EXPECT_TRUE(record().is_complete);
  EXPECT_TRUE(record().trials[0].shared_hardware);
  EXPECT_TRUE(mentions(read("out/results.csv"), {"slow", "half width"}));
  EXPECT_TRUE(exists("out/report.html"));

  // The first step's loss comes before any update, so it shows the initial weights and the first batch.
  EXPECT_EQ(column("loss", folder(0))[0], column("loss", folder(2))[0]);
  EXPECT_NE(column("loss", folder(2))[0], column("loss", folder(3))[0]);
  ASSERT_TRUE(succeeds(train({"optimizer.lr=4e-4", "seed=6"})));
  EXPECT_EQ(column("loss", folder(3)), column("loss"));
}

// Untrained, the model has a loss of ln 256 = 5.5.
TEST_F(Sweep, ScoresItsArmsByATargetThatMayComeLater) {
  write("seeds: [1, 2], tokens: [64, 2048], arms: {learns: {}, idles: {optimizer.lr: 0}}");
  ASSERT_TRUE(succeeds(sweep()));
  const Outcome outcome = sweep({"sweep.target={loss: 4.5, margin: 0.1}"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_EQ(starts(0), 1);
  for (const std::string& report : {outcome.out, read("out/report.html"), lathe({"report", "out"}).out}) {
    EXPECT_TRUE(mentions(report, {"passes (", "n = 2)", "score of learns: 32 steps", "score of idles: none"}));
  }
  EXPECT_TRUE(fails(2, sweep({"sweep.target.margin=0.1"}), {"sweep.target needs the loss"}));
  EXPECT_TRUE(fails(2, sweep({"sweep.target={loss: 3, margin: -1}"}), {"sweep.target.margin"}));
}

TEST_F(Sweep, RecordsTrialsThatDivergeOrCrashAndRetriesOnRequest) {
  write_launcher(R"sh(test -e mended || case "$3" in
    */killed/*) kill -KILL $$ ;;
    */refused/*) echo 'error: no nodes left'; echo 'giving up'; exit 3 ;;
  esac
  exec "$@")sh");
  write("launcher: ./launch.sh, arms: {wild: {optimizer.lr: 1e30}, killed: {}, refused: {}, sound: {}}");
  ASSERT_TRUE(fails(0, sweep(), {"wild at 512 tokens has no result", "2 of 4 trials failed", "--retry"}));
  EXPECT_EQ(states(), (Words{"diverged", "failed", "failed", "finished"}));
  EXPECT_TRUE(mentions(record().trials[0].cause, {"not finite at step"}));
  EXPECT_TRUE(mentions(record().trials[1].cause, {"signal 9"}));
  EXPECT_EQ(record().trials[2].cause, "exit status 3: no nodes left");
  EXPECT_FALSE(record().trials[3].shared_hardware);

  dir.write("mended", "");
  ASSERT_TRUE(succeeds(sweep()));
  EXPECT_EQ(states()[1], "failed");
  ASSERT_TRUE(succeeds(sweep({"--retry"})));
  EXPECT_EQ(states(), (Words{"diverged", "finished", "finished", "finished"}));
  EXPECT_EQ(starts(0) + starts(3), 2);
}

TEST_F(Sweep, FailsIfNoTrialFinishes) {
  write("launcher: 'true', arms: {a: {}}");
  EXPECT_TRUE(fails(1, sweep(), {"no trial finished"}));
  EXPECT_EQ(record().trials.at(0).cause, "exit status 0 before the run had finished");
}

TEST_F(Sweep, HandsOutGpusAndPutsTheLauncherInFront) {
  write_launcher(R"(echo "$1 $2 $CUDA_VISIBLE_DEVICES" >>calls; shift 2; exec "$@")");
  write("launcher: ./launch.sh -n 2, gpus: [4, 5, 6, 7], gpus_per_trial: 2, arms: {a: {}, b: {}}");
  ASSERT_TRUE(succeeds(sweep()));
  EXPECT_TRUE(mentions(read("calls"), {"-n 2 4,5\n", "-n 2 6,7\n"}));
  EXPECT_EQ(states(), (Words{"finished", "finished"}));
  EXPECT_FALSE(record().trials[0].shared_hardware);
}

class InterruptedSweep : public Sweep, public testing::WithParamInterface<int> {};

TEST_P(InterruptedSweep, ContinuesWithoutRedoingWork) {
  // The second trial is made endless, so that the signal cannot come too late. A constant schedule lets it end early.
  write_launcher(R"sh(case "$3" in */second/*) exec "$@" train.steps=4e6 ;; esac; exec "$@")sh");
  write("launcher: ./launch.sh, keep_checkpoints: true, arms: {first: {}, second: {}, third: {}}");
  const Words settings = {"schedule.name=constant", "train.checkpoint_every=0", "train.eval_every=0"};
  Process process(dir.path(), Words{"sweep", "s.yaml"} + settings);
  ASSERT_TRUE(
      process.wait_until([&] { return holds_sweep(dir / "out") && count_lines(folder(1) + "/metrics.jsonl") > 8; }));
  const Outcome outcome = process.stop(GetParam());
  if (GetParam() == SIGINT) {
    EXPECT_TRUE(succeeds(outcome));
    EXPECT_TRUE(mentions(outcome.out, {"stopped by SIGINT", "same command"}));
    EXPECT_EQ(states(), (Words{"finished", "pending", "pending"}));
  }
  EXPECT_FALSE(record().is_complete);

  write_launcher(R"sh(case "$3" in */second/*)
    exec "$@" train.steps=$(($(wc -l <"${3%/*}/metrics.jsonl") + 2)) ;; esac; exec "$@")sh");
  ASSERT_TRUE(succeeds(sweep(settings)));
  EXPECT_EQ(states(), (Words{"finished", "finished", "finished"}));
  EXPECT_EQ(starts(0), 1);
  const std::vector<Record> resumed = records(folder(1) + "/starts.jsonl");
  ASSERT_EQ(resumed.size(), 2);
  EXPECT_EQ(resumed[1]["from_step"] + 2, checkpoints(folder(1)).back());
}

INSTANTIATE_TEST_SUITE_P(By, InterruptedSweep, testing::Values(SIGINT, SIGKILL));

// Launchers that pass no signal on, and whose trainer does not inherit the sweep's lock.
class DetachedTrial : public Sweep {
 protected:
  DetachedTrial() {
    write("launcher: ./launch.sh, tokens: 64e6, arms: {a: {train.checkpoint_every: 0, train.eval_every: 0}}");
  }
  bool has_begun() const { return holds_sweep(dir / "out") && count_lines(folder(0) + "/metrics.jsonl") > 2; }
  void expect_saved() const {
    EXPECT_FALSE(is_training(dir / folder(0)));
    EXPECT_EQ(read(folder(0) + "/status"), "stopped\n");
    EXPECT_EQ(checkpoints(folder(0)), std::vector<int64_t>{count_lines(folder(0) + "/metrics.jsonl")});
  }

  static constexpr const char* kDetach = R"(exec 3>&- 4>&- 5>&-; setsid "$@" & )";
};

TEST_F(DetachedTrial, HasSavedWhenItsSweepHasStopped) {
  for (const char* launcher : {"wait", R"(trap 'kill -KILL $!' USR1 TERM; wait)", "sleep 600"}) {
    fs::remove_all(dir / "out");
    write_launcher(std::string(kDetach) + launcher);
    Process process(dir.path(), {"sweep", "s.yaml"});
    ASSERT_TRUE(process.wait_until([&] { return has_begun(); }));
    EXPECT_TRUE(succeeds(process.stop(SIGTERM)));
    expect_saved();
    EXPECT_EQ(states(), Words{"pending"});
  }
}

TEST_F(DetachedTrial, SavesWhenItsSweepIsKilledAndTheNextWaitsForThat) {
  write_launcher(std::string(kDetach) + "wait");
  Process process(dir.path(), {"sweep", "s.yaml"});
  ASSERT_TRUE(process.wait_until([&] { return has_begun(); }));
  process.stop(SIGKILL);
  write_launcher(R"(cp "${3%/*}/status" found)");
  sweep();
  EXPECT_EQ(read("found"), "stopped\n");
  expect_saved();
}

TEST_F(Sweep, RunsATrialAgainWhoseLogHasLostItsResult) {
  write("arms: {a: {}, b: {optimizer.lr: 1e-3}}");
  ASSERT_TRUE(succeeds(sweep()));
  const SweepRecord before = record();
  const std::string cut = folder(0) + "/metrics.jsonl";
  const std::string start = read(cut).substr(0, read(cut).find(R"({"step":5,)"));
  ASSERT_TRUE(mentions(start, {"val_loss"}));
  dir.write(cut, start);
  dir.write(folder(1) + "/metrics.jsonl", "{\"step\":77,\"tok\n" + read(folder(1) + "/metrics.jsonl"));
  fs::remove(dir / "out/sweep.json");

  EXPECT_TRUE(fails(0, sweep(), {"the trial runs again"}));
  for (const size_t i : {0, 1}) EXPECT_EQ(record().trials.at(i).loss, before.trials[i].loss);
  EXPECT_EQ(read(folder(0) + ".damaged/metrics.jsonl"), start);
  EXPECT_FALSE(exists(folder(1) + ".damaged"));
}

TEST_F(Sweep, ATrialGetsAllTheCoresThoughOpenMpHasPinnedTheSweep) {
  cpu_set_t cores;
  ASSERT_EQ(sched_getaffinity(0, sizeof(cores), &cores), 0);
  if (CPU_COUNT(&cores) < 2) GTEST_SKIP() << "this needs two cores";
  write_launcher(R"(env -u OMP_NUM_THREADS nproc >cores; exec "$@")");
  write("launcher: ./launch.sh, arms: {a: {}}");
  ASSERT_TRUE(succeeds(lathe({"sweep", "s.yaml"}, {.environment = {"OMP_PLACES=threads"}})));
  EXPECT_EQ(std::stoi(read("cores")), CPU_COUNT(&cores));
}

TEST_F(Sweep, ShowsNoControlCodeOfItsFile) {
  write_launcher(R"(shift; exec "$@")");
  write(R"(launcher: [./launch.sh, "\e[1A"], arms: {"up\e[5m\x9b": {}})");
  for (const Words& arguments : {Words{"--dry-run"}, Words{}}) {
    const Outcome outcome = sweep(arguments + Words{"out=\"o\\e]0;x\\a\""});
    ASSERT_TRUE(succeeds(outcome));
    EXPECT_EQ((outcome.out + outcome.err).find_first_of("\x1b\a\x9b"), std::string::npos);
  }
}

TEST_F(Sweep, KeepsASecondSweepOutOfItsFolder) {
  write("jobs: 1, arms: {a: {}}, launcher: ./launch.sh");
  write_launcher("exec sleep 600");
  Process first(dir.path(), {"sweep", "s.yaml"});
  ASSERT_TRUE(first.wait_until([&] { return holds_sweep(dir / "out") && states() == Words{"running"}; }));
  EXPECT_TRUE(fails(2, sweep(), {"in use by another sweep"}));
  EXPECT_TRUE(succeeds(first.stop(SIGTERM)));
  EXPECT_EQ(states(), Words{"pending"});
}

TEST_F(Sweep, AnEditedFileRunsOnlyWhatIsNewAndDeletesNothing) {
  write("method: grid, arms: {a: {search: {optimizer.lr: [1e-3, 2e-3]}}}");
  ASSERT_TRUE(succeeds(sweep()));
  const std::string dropped = folder(0);
  const auto kept = snapshot(folder(1));

  write("method: grid, arms: {a: {search: {optimizer.lr: [0.002, 0.004]}}}");
  ASSERT_TRUE(succeeds(sweep({"train.threads=1"})));
  EXPECT_EQ(snapshot(folder(0)), kept);
  EXPECT_EQ("out/" + record().retired.at(0).folder, dropped);

  // Neither another model nor other text under the same name may pass for a finished trial.
  EXPECT_TRUE(mentions(sweep({"--dry-run"}).out, {"0 of 2 to run"}));
  EXPECT_TRUE(mentions(sweep({"--dry-run", "model.dim=32"}).out, {"2 of 2 to run"}));
  dir.write("val.txt", sentences(40, 3));
  EXPECT_TRUE(mentions(sweep().out, {"3 of the earlier trials"}));
  EXPECT_NE(snapshot(folder(0)), kept);
  EXPECT_EQ(record().retired.size(), 3);
  EXPECT_TRUE(exists(dropped + "/metrics.jsonl"));
}

TEST_F(Sweep, TakesOverTrialsWhoseRecordIsGoneAndRedoesThoseWhoseFolderIs) {
  write("arms: {a: {}, b: {}}");
  ASSERT_TRUE(succeeds(sweep()));
  // A later release must give these trials the same names, or it would run them again.
  EXPECT_EQ(folder(0), "out/trials/a/tokens=512_seed=1_3bb7fbc3");
  const auto before = snapshot(folder(0));
  fs::remove_all(dir / folder(1));
  ASSERT_TRUE(succeeds(sweep()));
  EXPECT_EQ(starts(1), 1);
  fs::remove(dir / "out/sweep.json");
  ASSERT_TRUE(succeeds(sweep()));
  EXPECT_EQ(states(), (Words{"finished", "finished"}));
  EXPECT_EQ(snapshot(folder(0)), before);
}

TEST_F(Sweep, DryRunCountsComputeAndDiskAndWritesNothing) {
  write("method: grid, tokens: [512, 1024], seeds: [1, 2], arms: {a: {search: {optimizer.lr: [1e-3, 2e-3]}}}");
  const Outcome outcome = sweep({"--dry-run"});
  ASSERT_TRUE(succeeds(outcome));
  // 3 trials at each budget. A token takes 6 (4 x 16^2 + 3 x 16 x 32 + 16 x 256) + 12 x 16 x 16 = 43008 FLOPs.
  EXPECT_TRUE(mentions(outcome.out, {"lr=0.001", "lr=0.002", "the best", "6 of 6 to run", "2.20e+07", "1.98e+08"}));
  EXPECT_FALSE(exists("out"));

  // Weights and two moments for 2 x 256 x 4096 + 4096 x (4 x 4096 + 3 x 32 + 3) parameters: 835.3 MB a checkpoint.
  write("keep_checkpoints: true, arms: {a: {model: {dim: 4096, vocab_size: 256}, data.train: missing.txt}}");
  const Outcome large = sweep({"--dry-run", "train.checkpoint_every=1"});
  EXPECT_TRUE(fails(0, large, {"missing.txt"}));
  EXPECT_TRUE(mentions(large.out, {"about 1.7 GB", "up to 2.5 GB"}));
}

TEST_F(Sweep, BadInputStopsItBeforeAnythingIsWritten) {
  write("arms: {a: {}, b: {data.train: missing.txt}}");
  EXPECT_TRUE(fails(2, sweep(), {"missing.txt"}));
  write("arms: {a: {}}");
  EXPECT_TRUE(fails(2, sweep({"sweep.launcher=./absent -n 2"}), {"sweep.launcher", "./absent"}));
  EXPECT_TRUE(fails(2, sweep({"sweep.gpus=[0, 1]"}), {"sweep.gpus", "no GPU"}));
  EXPECT_TRUE(fails(2, lathe({"train", "s.yaml"}), {"s.yaml:3", "use `lathe sweep`"}));
  EXPECT_TRUE(fails(2, sweep({"out=val.txt"}), {"not a folder"}));
  EXPECT_FALSE(exists("out"));

  dir.write("out/results.csv", "mine");
  EXPECT_TRUE(fails(2, sweep(), {"already holds results.csv"}));
  EXPECT_EQ(snapshot("out").size(), 1);
}

TEST_F(Sweep, BranchesMustLeaveOnePointAndEndOnTheBudget) {
  ASSERT_TRUE(succeeds(train({"train.steps=4"})));
  write("tokens: 384, arms: {a: {}}");
  const Words branch = {"train.resume_from=run/checkpoints/step_00000004"};
  EXPECT_TRUE(fails(2, sweep({"train.resume_from=run"}), {"must name one checkpoint"}));
  ASSERT_TRUE(succeeds(sweep(branch + Words{"train.batch_size=2", "out=halved"})));
  EXPECT_EQ(column("tokens", "halved/" + read_sweep_record(dir / "halved").trials.at(0).folder).back(), 384);
  EXPECT_TRUE(fails(2, sweep(branch + Words{"sweep.tokens=256"}), {"already taken 256 tokens"}));
  ASSERT_TRUE(succeeds(sweep(branch)));
  EXPECT_EQ(column("tokens", folder(0)).back(), 384);

  ASSERT_TRUE(succeeds(train({"train.steps=4", "optimizer.lr=1e-3", "--restart"})));
  ASSERT_TRUE(succeeds(sweep(branch)));
  EXPECT_EQ(record().retired.size(), 1) << "other weights under the same path make another trial";
}

TEST_F(Sweep, ATrialStatesItsRatesAndWarmUp) {
  write("arms: {a: {optimizer.name: muon, schedule.warmup_steps: null}}");
  ASSERT_TRUE(succeeds(sweep()));
  auto stated = flatten_config(load_config_file(dir / folder(0) / "trial.yaml"));
  auto in_force = flatten_config(load_config_file(dir / folder(0) / "config.yaml"));
  for (const char* key : {"optimizer.lr", "optimizer.fallback.lr", "schedule.warmup_steps"}) {
    EXPECT_NE(stated[key].text, "") << key;
    EXPECT_EQ(stated[key].text, in_force[key].text) << key;
  }
}

// At learning rates this low, higher is better.
TEST_F(Sweep, WinnersKeepTheirCheckpointsThroughEditsAndALoserCanGetItsBack) {
  const auto has_checkpoint = [&](const std::string& run) { return !checkpoints(run).empty(); };
  write("method: grid, jobs: 1, launcher: ./launch.sh, arms: {a: {search: {optimizer.lr: [1e-4, 2e-4, 3e-4]}}}");
  write_launcher(R"(ls -d out/trials/a/*/checkpoints/step_00000008 2>/dev/null | wc -l >>held; exec "$@")");
  ASSERT_TRUE(succeeds(sweep()));
  EXPECT_EQ(read("held"), "0\n1\n1\n") << "a beaten trial's go before the search ends";
  const Words runs = {folder(0), folder(1), folder(2)};
  EXPECT_FALSE(has_checkpoint(runs[0]) || has_checkpoint(runs[1]));

  const Outcome edited = sweep({"sweep.arms.a.search.optimizer.lr=[1e-4, 2e-4]"});
  EXPECT_TRUE(mentions(edited.out, {"1 without", "lathe train " + runs[1] + "/config.yaml --restart"}));
  EXPECT_EQ(starts(1), 1);
  ASSERT_TRUE(succeeds(sweep({"sweep.arms.a.search.optimizer.lr=[3e-4, 4e-4]"})));
  EXPECT_TRUE(has_checkpoint(runs[2])) << "a former winner";

  const Words sample = {"sample", runs[0], "--tokens", "1"};
  const Outcome refusal = lathe(sample);
  ASSERT_TRUE(fails(2, refusal, {"holds no checkpoint", "`lathe "}));
  const size_t begin = refusal.err.find("`lathe ") + 7;
  std::istringstream advice(refusal.err.substr(begin, refusal.err.find('`', begin) - begin));
  const std::vector<double> losses = column("loss", runs[0]);
  ASSERT_TRUE(succeeds(lathe({std::istream_iterator<std::string>(advice), {}})));
  EXPECT_EQ(column("loss", runs[0]), losses);
  ASSERT_TRUE(succeeds(sweep()));
  EXPECT_TRUE(succeeds(lathe(sample)));
}

TEST_F(Sweep, KeepsAllCheckpointsOrNoneOnRequest) {
  write("method: grid, arms: {a: {search: {optimizer.lr: [1e-4, 2e-4]}}}");
  ASSERT_TRUE(succeeds(sweep({"sweep.keep_checkpoints=true"})));
  ASSERT_TRUE(succeeds(sweep()));
  for (const size_t i : {0, 1}) EXPECT_FALSE(checkpoints(folder(i)).empty());
  fs::remove_all(dir / "out");
  ASSERT_TRUE(succeeds(sweep({"sweep.keep_checkpoints=false"})));
  for (const size_t i : {0, 1}) EXPECT_TRUE(checkpoints(folder(i)).empty());
  EXPECT_TRUE(fails(2, sweep({"sweep.keep_checkpoints=best"}), {"winners, true or false"}));
}

TEST_F(Sweep, ASizeStartsFromTheWinnerOfTheSizeBefore) {
  write(
      "jobs: 1, threshold: 0, extensions: 0, sizes: {s: {}, l: {model.dim: 32}}, "
      "arms: {a: {optimizer.lr: 1e-4, search: {optimizer.lr: {factor: 2}}}}");
  EXPECT_TRUE(mentions(sweep({"--dry-run"}).out, {"a (s)", "a (l)", "6 of 6 to run"}));
  const Outcome outcome = sweep();
  ASSERT_TRUE(fails(0, outcome, {"a (s) at 512 tokens is best at the edge", "a (l) at 512"}));
  EXPECT_TRUE(mentions(outcome.out, {"a search may add more", "[1/6, at least ", " left] a (s) lr=", "[6/6] a (l)"}));
  Words trials;
  for (const TrialRecord& trial : record().trials) trials.push_back(trial.size + " " + trial.values.at(0).value);
  EXPECT_EQ(trials, (Words{"s 0.0001", "s 5e-05", "s 0.0002", "l 0.0002", "l 0.0001", "l 0.0004"}));
  EXPECT_EQ(record().sizes, (Words{"s", "l"}));
  ASSERT_EQ(record().arms.size(), 1);
  EXPECT_EQ(record().arms[0].winners.at(1).size, "l");

  const auto before = snapshot("out/trials");
  ASSERT_TRUE(succeeds(sweep({"sweep.sizes={l: null, wide: {model.dim: 32}}"})));
  EXPECT_EQ(record().trials.at(5).size, "wide");
  ASSERT_TRUE(succeeds(sweep({"sweep.sizes=null"})));
  EXPECT_EQ(snapshot("out/trials"), before);
  EXPECT_TRUE(fails(2, sweep({"model.dim=16"}), {"s and l are the same"}));
}

// Each version of the record is a new file. The launcher notes the one that it finds, and its trial fails at once.
TEST_F(Sweep, RewritesItsRecordNoMoreOftenWhenItHasMoreTrials) {
  std::string rates = "1";
  for (int i = 2; i <= 150; ++i) rates += ", " + std::to_string(i);
  write("method: grid, launcher: ./launch.sh, arms: {a: {search: {optimizer.lr: [" + rates + "]}}}");
  write_launcher("stat -c '%y %s' out/sweep.json >>versions");
  sweep();
  EXPECT_EQ(states(), Words(150, "failed"));
  std::istringstream lines(read("versions"));
  std::set<std::string> versions;
  for (std::string line; std::getline(lines, line);) versions.insert(line);
  EXPECT_GT(versions.size(), 10);
  EXPECT_LT(versions.size(), 80);
}

TEST_F(Sweep, SettingsThatItWouldUndoAreRefused) {
  write("arms: {a: {}}");
  EXPECT_TRUE(fails(2, sweep({"train.keep_every=2", "sweep.keep_checkpoints=false"}),
                    {"train.keep_every", "sweep.keep_checkpoints"}));
  EXPECT_TRUE(fails(2, sweep({"sweep.search.optimizer.name=[adamw, lion]"}), {"an arm for each rule"}));
}

}  // namespace
}  // namespace lathe
