// Budgets that share a trunk, against separate runs of `lathe train`.
#include <csignal>

#include "tests/sweep/sweep.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

class Trunk : public Sweep {
 protected:
  // The launcher notes in `steps` how many each process took. `before` is a line of its script.
  void write_sweep(const std::string& section, const std::string& before = "") const {
    dir.write("wsd.yaml", "extends: tiny.yaml\nschedule: {name: wsd}\ntrain: {checkpoint_every: 0}\n");
    dir.write("s.yaml", "extends: wsd.yaml\nout: out\nsweep: {launcher: ./launch.sh, " + section + "}\n");
    write_launcher(before + R"sh(
      count() { cat "$1/metrics.jsonl" 2>/dev/null | wc -l; }
      first=$(count "${3%/*}"); "$@"; status=$?
      echo "{\"steps\": $(($(count "${3%/*}") - first))}" >>steps; exit $status)sh");
  }
  // Since the last call.
  double steps_taken() const {
    double sum = 0;
    for (const Record& process : records("steps")) sum += process["steps"];
    fs::remove(dir / "steps");
    return sum;
  }
  void expect_separate_runs(const Words& settings = {}) const {
    for (const TrialRecord& trial : record().trials) {
      SCOPED_TRACE(trial.folder);
      Words words = {"train", "wsd.yaml", "--restart", "train.tokens=" + std::to_string(trial.tokens),
                     "seed=" + std::to_string(trial.seed)};
      for (const Setting& setting : trial.values) words.push_back(setting.key + "=" + setting.value);
      ASSERT_TRUE(succeeds(lathe(words + settings)));
      const std::string run = "out/" + trial.folder;
      if (!checkpoints(run).empty()) expect_same_run(run, "run");
      EXPECT_EQ(column("loss", run), column("loss"));
      EXPECT_EQ(column("step_ms", run).size(), column("step_ms").size());
      EXPECT_EQ(trial.loss, column("val_loss").back());
    }
  }
};

// 10, 20, 40 and 80 steps are 150. With a trunk they are the 80, and the others' decays of 2, 4 and 8.
TEST_F(Trunk, CutsTheTokensByOverAThirdAndChangesNoBit) {
  write_sweep("jobs: 2, tokens: [640, 1280, 2560, 5120], arms: {a: {optimizer.name: muon, optimizer.lr: 0.02}}");
  const std::string saving = "tokens, 37% fewer than the 9";
  EXPECT_TRUE(mentions(sweep({"--dry-run"}).out, {saving}));
  const Outcome outcome = sweep();
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_EQ(steps_taken(), 94);
  EXPECT_TRUE(mentions(outcome.out, {saving, "4 of 4 with checkpoints"}));
  expect_separate_runs({"optimizer.name=muon", "optimizer.lr=0.02"});
  EXPECT_FALSE(exists("out/trunks"));
  EXPECT_TRUE(mentions(read(folder(3) + "/config.yaml"), {"resume_from: null", "stop_after: null"}));
  EXPECT_TRUE(mentions(sweep({"--dry-run", "schedule.warmup_fraction=0.1"}).out, {"share none", "warmup_steps"}));
  // A lone trunk gets all the cores.
  EXPECT_TRUE(mentions(sweep({"--dry-run", "out=new", "sweep={launcher: null, jobs: null}"}).out, {"1 at a time"}));
}

TEST_F(Trunk, ServesSearchesAndRepeatsUnderARamp) {
  write_sweep(
      "jobs: 2, tokens: [320, 1280], seeds: [1, 2], threshold: 0, extensions: 1, "
      "arms: {a: {search: {optimizer.lr: [0.02, 0.04]}}}");
  const Words ramp = {"train.batch_ramp={from: 2, tokens: 64}"};
  ASSERT_TRUE(succeeds(sweep(ramp)));
  expect_separate_runs(ramp);
  // Where both budgets ran with the same rate and seed, they have taken the 5 steps before the first decay once.
  std::map<std::string, int> budgets;
  double steps = 0;
  for (const TrialRecord& trial : record().trials) {
    steps += count_lines("out/" + trial.folder + "/metrics.jsonl");
    if (++budgets[trial.values[0].value + " " + std::to_string(trial.seed)] == 2) steps -= 5;
  }
  EXPECT_EQ(steps_taken(), steps);
  EXPECT_FALSE(exists("out/trunks"));
}

TEST_F(Trunk, GrowsForBudgetsAddedLaterAndMayBeDamagedOrDeleted) {
  write_sweep("keep_checkpoints: true, tokens: [640, 1280], arms: {a: {}}");
  ASSERT_TRUE(succeeds(sweep()));
  EXPECT_EQ(steps_taken(), 22);
  ASSERT_TRUE(succeeds(sweep({"sweep.tokens=[320, 640, 960, 1280]"})));
  EXPECT_EQ(steps_taken(), 5 + (15 - 8));

  for (const fs::directory_entry& stem : fs::directory_iterator(dir / "out/trunks/a")) {
    fs::remove(stem.path() / "checkpoints/step_00000008/state-00000.safetensors");
  }
  ASSERT_TRUE(succeeds(sweep({"sweep.tokens=[320, 640, 1600]"})));
  EXPECT_EQ(steps_taken(), 25);
  fs::remove_all(dir / "out/trunks");
  ASSERT_TRUE(succeeds(sweep({"sweep.tokens=[320, 640, 704, 960, 1280, 1600]"})));
  EXPECT_EQ(steps_taken(), 11);
  expect_separate_runs();
}

// The sweep is killed as it starts each process in turn: two stems, and three trials that begin as copies.
TEST_F(Trunk, OutlastsAKillAtEveryStart) {
  write_sweep("jobs: 1, tokens: [320, 640, 1280], arms: {a: {}}",
              R"sh(if test -e ran; then rm ran; else touch ran; kill -KILL $PPID; exit; fi)sh");
  for (int kills = 0; kills < 5; ++kills) ASSERT_EQ(sweep().status, -SIGKILL);
  ASSERT_TRUE(succeeds(sweep()));
  EXPECT_EQ(steps_taken(), 20 + 2 + 1);
  expect_separate_runs();
  EXPECT_FALSE(exists("out/trunks"));
}

TEST_F(Trunk, ThatDivergesOrFailsLeavesItsTrialsToRunAlone) {
  write_sweep("tokens: [640, 1280], arms: {a: {}}", R"sh(case "$3" in */trunks/*) exit 3 ;; esac)sh");
  ASSERT_TRUE(fails(0, sweep(), {"the trunk of a", "exit status 3"}));
  expect_separate_runs();

  write_sweep("tokens: [640, 1280], arms: {a: {optimizer.lr: 1e30}}");
  EXPECT_TRUE(fails(1, sweep(), {"no trial finished"}));
  EXPECT_EQ(states(), Words(2, "diverged"));
  lathe({"train", "wsd.yaml", "--restart", "train.tokens=1280", "optimizer.lr=1e30"});
  EXPECT_EQ(column("step", folder(1)), column("step"));
  EXPECT_FALSE(exists("out/trunks"));
}

}  // namespace
}  // namespace lathe
