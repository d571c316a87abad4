#include <unistd.h>

#include <array>
#include <csignal>

#include "apps/train/run_folder.h"
#include "runtime/cuda/open.h"
#include "runtime/random.h"
#include "tests/apps/workspace.h"

namespace lathe {
namespace {

using Steps = std::vector<int64_t>;

// For runs that only a signal ends.
const Words& endless() {
  static const Words words = {"train.steps=1e8", "train.checkpoint_every=0"};
  return words;
}

std::string stop_after(int64_t step) { return "train.stop_after=" + std::to_string(step); }

class Resume : public Workspace {
 protected:
  bool reaches_step(Process& process, int step) const {
    return process.wait_until([&] { return count_lines("run/metrics.jsonl") >= step; });
  }
};

// The ways in which editors and shells save ASCII text again.
std::map<std::string, std::string> resaved(const std::string& text) {
  std::map<std::string, std::string> forms = {
      {"mark", "\xef\xbb\xbf" + text}, {"unended", text.substr(0, text.size() - 1)}, {"utf16", "\xff\xfe"}};
  for (const char c : text) {
    forms["cr"] += c == '\n' ? '\r' : c;
    forms["crlf"] += c == '\n' ? "\r\n" : std::string{c};
    forms["utf16"] += {c, '\0'};
  }
  return forms;
}

TEST_F(Resume, KeepsLogsThatWereSavedInAnotherForm) {
  const Words settings = {"train.param_metrics_every=1"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=stopped", stop_after(3)})));
  const Words logs = {"/metrics.jsonl", "/param_metrics.jsonl", "/starts.jsonl", "/status"};
  for (const auto& [form, unused] : resaved("\n")) {
    SCOPED_TRACE(form);
    const std::string branch = form + "-branch";
    std::filesystem::copy(dir / "stopped", dir / form, std::filesystem::copy_options::recursive);
    for (const std::string& log : logs) dir.write(form + log, resaved(read("stopped" + log)).at(form));
    EXPECT_TRUE(RunFolder(dir / form).has_status(RunStatus::stopped));

    ASSERT_TRUE(succeeds(train(settings + Words{"out=" + branch, "train.resume_from=" + form})));
    ASSERT_TRUE(succeeds(train(settings + Words{"out=" + form})));
    for (const std::string& run : {form, branch}) {
      EXPECT_EQ(column("step", run), one_to(8));
      EXPECT_TRUE(read(run + "/metrics.jsonl").starts_with(read("stopped/metrics.jsonl")));
      EXPECT_TRUE(read(run + "/param_metrics.jsonl").starts_with(read("stopped/param_metrics.jsonl")));
    }
    EXPECT_TRUE(read(form + "/starts.jsonl").starts_with(read("stopped/starts.jsonl")));
    EXPECT_EQ(records(form + "/starts.jsonl").size(), 2);
  }
}

class ResumeWith : public Resume, public testing::WithParamInterface<Words> {};

// The data lasts three steps and a bit, so both stops fall inside an epoch.
TEST_P(ResumeWith, TwoStopsInARowChangeNoBit) {
  dir.write("train.txt", sentences(10, 1));
  ASSERT_TRUE(succeeds(train(GetParam() + Words{"out=unbroken"})));
  ASSERT_TRUE(succeeds(train(GetParam() + Words{stop_after(2)})));
  EXPECT_EQ(checkpoints(), Steps{2});
  ASSERT_TRUE(succeeds(train(GetParam() + Words{stop_after(5), "train.threads=1"})));
  const Outcome last = train(GetParam());
  EXPECT_TRUE(mentions(last.out, {"resuming from run/checkpoints/step_00000005"}));
  expect_same_run("run", "unbroken");
}

INSTANTIATE_TEST_SUITE_P(
    , ResumeWith,
    testing::Values(Words{"train.precision=fp32"}, Words{"train.precision=bf16"},
                    Words{"train.precision=fp8", "optimizer.name=soap", "model.moe={experts: 4, shared_experts: 1}"},
                    Words{"train.precision=fp8", "train.master_weights=false"},
                    Words{"optimizer.name=muon", "train.micro_batch_size=2"},
                    Words{"optimizer.name=muon", "train.precision=bf16", "model.arch=gpt2"},
                    Words{"train.precision=bf16", "train.master_weights=false", "optimizer.state_dtype=int8"}));

TEST_F(Resume, AGpuRunResumesExactlyAndMovesToTheCpu) {
  const cuda::GpuStatus gpu = cuda::probe_gpu();
  if (gpu.state == cuda::GpuState::absent) GTEST_SKIP() << gpu.detail;
  const Words settings = {"device=cuda", "model.dim=128", "optimizer.name=muon"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=unbroken"})));
  ASSERT_TRUE(succeeds(train(settings + Words{stop_after(3)})));
  std::filesystem::copy(dir / "run", dir / "moved", std::filesystem::copy_options::recursive);
  ASSERT_TRUE(succeeds(train(settings)));
  expect_same_run("run", "unbroken");

  const Launch without_gpu{.environment = {"CUDA_VISIBLE_DEVICES="}};
  const double expected = column("val_loss").back();
  EXPECT_NEAR(parse_json_lines(lathe({"eval", "run", "--json"}, without_gpu).out).at(0)["val_loss"], expected, 0.02);
  ASSERT_TRUE(succeeds(train(settings + Words{"out=moved", "device=auto"}, without_gpu)));
  EXPECT_NEAR(column("val_loss", "moved").back(), expected, 0.1);
}

// Saving takes most of this run's time, so most kills land inside a save or a prune; every fourth lands in start-up.
TEST_F(Resume, AfterKillsAtRandomMomentsEndsOnTheUnbrokenRunsBits) {
  const Words settings = {"train.steps=90", "train.keep_last=1", "train.param_metrics_every=2", "optimizer.name=muon"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=unbroken", "train.checkpoint_every=0"})));
  const RandomStream random(1, Purpose::checking);
  int kills = 0;
  for (int attempt = 0; attempt < 32; ++attempt) {
    const int logged = count_lines("run/metrics.jsonl");
    const std::string interval = attempt % 3 == 0 ? "3" : "1";
    Process process = start_training(settings + Words{"train.checkpoint_every=" + interval});
    const bool in_start_up = attempt % 4 == 0;
    if (!in_start_up) reaches_step(process, logged + 1);
    usleep(random.bits(attempt) % (in_start_up ? 40'000 : 4'000));
    const Outcome outcome = process.stop(SIGKILL);
    ASSERT_TRUE(outcome.status == -SIGKILL || outcome.status == 0) << outcome.err;
    ASSERT_EQ(outcome.err.find("damaged"), std::string::npos) << outcome.err;
    kills += outcome.status == -SIGKILL ? 1 : 0;
  }
  EXPECT_GT(kills, 0);
  ASSERT_TRUE(succeeds(train(settings)));
  expect_same_run("run", "unbroken");
  EXPECT_EQ(read("run/param_metrics.jsonl"), read("unbroken/param_metrics.jsonl"));
}

TEST_F(Resume, AHalfWrittenLineIsDropped) {
  ASSERT_TRUE(succeeds(train({stop_after(4)})));
  dir.write("run/metrics.jsonl", read("run/metrics.jsonl") + R"({"step":5,"loss":1})" + "\n" + R"({"step":1)");
  ASSERT_TRUE(succeeds(train()));
  EXPECT_EQ(column("step"), one_to(8));
  EXPECT_GT(column("loss")[4], 2);
}

TEST_F(Resume, ASignalSavesAndExits) {
  int64_t step = 0;
  for (const auto& [signal, name] : {std::pair{SIGINT, "SIGINT"}, std::pair{SIGTERM, "SIGTERM"}}) {
    Process process = start_training(endless());
    ASSERT_TRUE(reaches_step(process, static_cast<int>(step) + 2));
    const Outcome outcome = process.stop(signal);
    ASSERT_TRUE(succeeds(outcome));
    EXPECT_TRUE(mentions(outcome.out, {"stopped by", name}));
    step = checkpoints().back();
    EXPECT_EQ(count_lines("run/metrics.jsonl"), step);
  }
  ASSERT_TRUE(succeeds(train(endless() + Words{stop_after(step + 2)})));
  ASSERT_TRUE(succeeds(train(endless() + Words{stop_after(step + 2), "out=unbroken"})));
  expect_same_run("run", "unbroken");
}

// Validating takes nearly all of this run's time.
TEST_F(Resume, AValidationThatASignalCutShortIsMadeUp) {
  dir.write("val.txt", sentences(1000, 2));
  const Words settings = endless() + Words{"train.eval_every=1", "train.eval_tokens=1e6"};
  for (int attempt = 0; attempt < 20 && (attempt == 0 || column("val_pending").empty()); ++attempt) {
    const int logged = count_lines("run/metrics.jsonl");
    Process process = start_training(settings);
    ASSERT_TRUE(reaches_step(process, logged + 1));
    ASSERT_TRUE(succeeds(process.stop(SIGTERM)));
  }
  ASSERT_EQ(column("val_pending").size(), 1);
  const Words to_here = settings + Words{stop_after(checkpoints().back())};
  ASSERT_TRUE(succeeds(train(to_here)));
  ASSERT_TRUE(succeeds(train(to_here + Words{"out=unbroken"})));
  expect_same_run("run", "unbroken");
}

// As with `lathe train | tee log`, where Ctrl-C ends tee first.
TEST_F(Resume, ARunSavesThoughNobodyReadsItsOutput) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  close(ends[0]);
  EXPECT_TRUE(succeeds(train({}, {.stdout_to = ends[1]})));
  close(ends[1]);
  EXPECT_EQ(checkpoints(), (Steps{4, 8}));
}

TEST_F(Resume, ARunningTrainerKeepsOthersOutButNotReadersAndAKilledOneKeepsNobodyOut) {
  const Words settings = {"train.steps=1e8", "train.checkpoint_every=5", "train.keep_last=1"};
  Process first = start_training(settings);
  ASSERT_TRUE(reaches_step(first, 11));  // so the first save is complete
  Process second = start_training(settings + Words{"--restart"});
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(succeeds(lathe({"eval", "run"})));
  EXPECT_TRUE(succeeds(lathe({"sample", "run", "--tokens", "3"})));
  EXPECT_TRUE(fails(2, second.wait(), {"run is in use"}));

  EXPECT_EQ(first.stop(SIGKILL).status, -SIGKILL);
  const int64_t step = checkpoints().back() + 1;
  EXPECT_TRUE(succeeds(train(settings + Words{stop_after(step)})));
  EXPECT_EQ(column("step"), one_to(static_cast<int>(step)));
}

TEST_F(Resume, ADamagedNewestCheckpointFallsBackToTheOneBefore) {
  ASSERT_TRUE(succeeds(train({"out=unbroken"})));
  ASSERT_TRUE(succeeds(train({stop_after(6)})));
  std::filesystem::resize_file(dir / "run/checkpoints/step_00000006/state-00000.safetensors", 100);
  const Outcome outcome = train();
  EXPECT_TRUE(mentions(outcome.err, {"warning", "damaged", "step_00000006"}));
  EXPECT_EQ(checkpoints(), (Steps{4, 8}));
  expect_same_run("run", "unbroken");
}

TEST_F(Resume, AFullDiskFailsTheSaveAndKeepsTheLastCheckpoint) {
  ASSERT_TRUE(succeeds(train({"out=unbroken"})));
  ASSERT_TRUE(succeeds(train({stop_after(2)})));
  const auto before = snapshot("run/checkpoints");
  EXPECT_TRUE(fails(1, train({"train.keep_last=1"}, {.max_file_bytes = 20'000}), {"weights-00000.safetensors"}));
  EXPECT_EQ(snapshot("run/checkpoints"), before);
  ASSERT_TRUE(succeeds(train()));
  expect_same_run("run", "unbroken");
}

TEST_F(Resume, AFinishedRunSaysSoAndChangesNothing) {
  ASSERT_TRUE(succeeds(train()));
  const auto before = snapshot();
  const Outcome again = train({"train.keep_last=1"});
  EXPECT_TRUE(succeeds(again));
  EXPECT_TRUE(mentions(again.out, {"finished", "--restart"}));
  EXPECT_EQ(snapshot(), before);
}

TEST_F(Resume, ARunThatFailedAfterItsLastSaveIsFinished) {
  ASSERT_TRUE(succeeds(train()));
  const auto before = snapshot("run/checkpoints");
  for (const char* status : {"failed\n", "running\n", "fin"}) {
    dir.write("run/status", status);
    EXPECT_TRUE(succeeds(train()));
    EXPECT_EQ(read("run/status"), "finished\n");
  }
  EXPECT_EQ(snapshot("run/checkpoints"), before);
}

TEST_F(Resume, ARequeuedJobRestartsOnlyTheRunOfAnother) {
  const auto starts_after = [&](const Words& environment) {
    EXPECT_TRUE(succeeds(train({"--restart", "train.max_minutes=1e-9"}, {.environment = environment})));
    EXPECT_EQ(checkpoints().back(), count_lines("run/starts.jsonl"));  // each start takes one step
    return checkpoints().back();
  };
  EXPECT_EQ(starts_after({"SLURM_JOB_ID=41"}), 1);
  EXPECT_EQ(starts_after({"SLURM_JOB_ID=41", "SLURM_RESTART_COUNT=1"}), 2);
  EXPECT_EQ(starts_after({"SLURM_JOB_ID=41", "TORCHELASTIC_RESTART_COUNT=2"}), 3);
  EXPECT_EQ(starts_after({"SLURM_JOB_ID=42", "SLURM_RESTART_COUNT=1"}), 1);
  EXPECT_EQ(starts_after({"SLURM_JOB_ID=42", "SLURM_RESTART_COUNT=2"}), 2);
  EXPECT_EQ(starts_after({"SLURM_JOB_ID=42", "SLURM_RESTART_COUNT=0"}), 1);

  const Words torchrun = {"SLURM_JOB_ID=", "TORCHELASTIC_RUN_ID=none", "WORLD_SIZE=1", "RANK=0"};
  EXPECT_EQ(starts_after(torchrun + Words{"TORCHELASTIC_RESTART_COUNT=1"}), 1);
  EXPECT_EQ(starts_after(torchrun + Words{"TORCHELASTIC_RESTART_COUNT=2"}), 2);
  const Words uncounted = torchrun + Words{"TORCHELASTIC_ERROR_FILE=logs/none_x7/attempt_0/0/error.json"};
  EXPECT_EQ(starts_after(uncounted), 1);
  EXPECT_EQ(starts_after(uncounted), 2);
}

TEST_F(Resume, AReproducibleRunKeepsItsMicroBatch) {
  ASSERT_TRUE(succeeds(train({"dist.reproducible=true", stop_after(2)})));
  EXPECT_TRUE(fails(2, train({"dist.reproducible=true", "train.micro_batch_size=2"}), {"micro_batch_size: 4 -> 2"}));
}

TEST_F(Resume, AWindowMayChangeOnlyWhileItHidesNothing) {
  ASSERT_TRUE(succeeds(train({stop_after(4)})));
  EXPECT_TRUE(fails(2, train({"model.window=15"}), {"model.window: 0 -> 15"}));
  EXPECT_TRUE(succeeds(train({"model.window=16"})));
}

TEST_F(Resume, ChangedSettingsAreRefusedByNameUnlessForced) {
  ASSERT_TRUE(succeeds(train({stop_after(4)})));
  const auto before = snapshot();
  const Words changes = {"optimizer.lr=0.02", "seed=2", "train.steps=6", "train.batch_size=2"};
  EXPECT_TRUE(fails(2, train(changes),
                    {"optimizer.lr: 0.01 -> 0.02", "seed: 1 -> 2", "train.steps: 8 -> 6", "--restart", "--force"}));
  EXPECT_TRUE(fails(2, train({"model.hidden=48", "--force"}), {"[32, 16]", "[48, 16]", "--restart"}));
  EXPECT_TRUE(fails(2, train({"optimizer.name=muon", "--force"}), {"cannot be converted"}));
  EXPECT_EQ(snapshot(), before);

  EXPECT_TRUE(fails(0, train(changes + Words{"--force"}), {"warning", "optimizer.lr"}));
  EXPECT_EQ(column("tokens"), (std::vector<double>{64, 128, 192, 256, 288, 320}));
  EXPECT_EQ(records("run/starts.jsonl").at(1).texts.at("changes.0"), "optimizer.lr: 0.01 -> 0.02");
}

TEST_F(Resume, EditingTheRunsOwnConfigIsAChangeToo) {
  ASSERT_TRUE(succeeds(train({stop_after(4)})));
  std::string config = read("run/config.yaml");
  dir.write("run/config.yaml", config.replace(config.find("seed: 1"), 7, "seed: 5"));
  EXPECT_TRUE(fails(2, lathe({"train", "run/config.yaml", "train.stop_after=null"}), {"seed: 1 -> 5"}));
}

TEST_F(Resume, LayoutDeviceLoggingAndStoppingPointMayChange) {
  const Words constant = {"schedule.name=constant"};
  ASSERT_TRUE(succeeds(train(constant + Words{"train.precision=bf16"})));
  std::filesystem::rename(dir / "run", dir / "moved");
  const Outcome outcome = train(constant + Words{"out=moved", "device=reference", "train.micro_batch_size=1",
                                                 "train.recompute=true", "train.eval_every=1", "train.keep_last=5",
                                                 "dist.zero_stage=3", "optimizer.lr=0.010", "train.steps=10"});
  EXPECT_TRUE(succeeds(outcome));
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(column("step", "moved"), one_to(10));
  EXPECT_TRUE(mentions(read("moved/config.yaml"), {"precision: bf16"}));  // `auto` kept the run's
}

TEST_F(Resume, ChangedDataIsNoticed) {
  ASSERT_TRUE(succeeds(train({stop_after(4)})));
  dir.write("train.txt", read("train.txt").replace(1000, 1, "#"));
  EXPECT_TRUE(fails(2, train(), {"data.train: the content changed"}));
  EXPECT_TRUE(succeeds(train({"--force"})));
}

TEST_F(Resume, RestartDeletesOnlyWhatLatheWrote) {
  ASSERT_TRUE(succeeds(train({"train.param_metrics_every=1"})));
  dir.write("run/notes.txt", "mine");
  dir.write("run/checkpoints/best/weights", "mine too");
  ASSERT_TRUE(succeeds(train({"--restart", "seed=2", "train.steps=3"})));
  ASSERT_TRUE(succeeds(train({"out=fresh", "seed=2", "train.steps=3"})));
  expect_same_run("run", "fresh");
  EXPECT_EQ(checkpoints(), Steps{3});
  EXPECT_EQ(count_lines("run/starts.jsonl"), 1);
  EXPECT_FALSE(exists("run/param_metrics.jsonl"));
  EXPECT_EQ(read("run/notes.txt") + read("run/checkpoints/best/weights"), "minemine too");
}

TEST_F(Resume, AFolderThatIsNotARunIsNeverDamaged) {
  for (const char* name : {"config.yaml", "metrics.jsonl", "checkpoints/step_00000001/model.pt"}) {
    dir.write(std::string("run/") + name, "someone else's");
    const auto before = snapshot();
    EXPECT_TRUE(fails(2, train({"--restart"}), {"run is not a lathe run"}));
    EXPECT_EQ(snapshot(), before);
    std::filesystem::remove_all(dir / "run");
  }
  dir.write("run/job.log", "kept");
  EXPECT_TRUE(succeeds(train()));
  EXPECT_EQ(read("run/job.log"), "kept");
}

}  // namespace
}  // namespace lathe
