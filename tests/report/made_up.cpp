#include "tests/report/made_up.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

namespace lathe {

void write_run(const std::filesystem::path& folder, const MadeUpRun& run) {
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "status") << run.status << "\n";
  std::ofstream(folder / "config.yaml") << fmt::format(
      "out: run\nseed: {}\nmodel: {{vocab_size: 256, layers: 1, dim: {}, heads: 2, hidden: 32}}\n"
      "data: {{train: train.txt}}\ntrain: {{steps: {}, seq_len: 100, batch_size: 10}}\n"
      "optimizer: {{name: {}, lr: {}, weight_decay: 0.1}}\n",
      run.seed, run.dim, run.steps, run.optimizer, run.lr);
  std::ofstream(folder / "starts.jsonl")
      << fmt::format(R"({{"time":"{}","from_step":0,"lathe_version":"0.1.0","commit":"{}","world_size":1,)"
                     R"("device_description":"a CPU","data":{{"train":{{"checksum":"{}"}}}}}})",
                     run.started, run.commit, run.data_checksum)
      << "\n";

  std::ofstream metrics(folder / "metrics.jsonl");
  for (int64_t step = 1; step <= run.steps_done.value_or(run.steps); ++step) {
    const double loss = run.loss + (static_cast<double>(run.steps) / static_cast<double>(step) - 1);
    metrics << fmt::format(R"({{"step":{},"tokens":{},"loss":{},"step_ms":{},"optimizer_ms":{})", step, 1000 * step,
                           loss + 0.5, run.step_ms, step == 1 ? 9 : 2);
    if (run.validates && step % (run.steps / 10) == 0) metrics << fmt::format(R"(,"val_loss":{})", loss);
    metrics << "}\n";
  }
}

ArmRecord& MadeUpSweep::arm_named(const std::string& name) {
  const auto found = std::ranges::find(record.arms, name, &ArmRecord::name);
  return found != record.arms.end() ? *found : record.arms.emplace_back(ArmRecord{name, {}});
}

TrialRecord& MadeUpSweep::add(const std::string& arm, const MadeUpRun& run) {
  arm_named(arm);
  TrialRecord& trial = record.trials.emplace_back();
  trial.folder = fmt::format("trials/{}", record.trials.size());
  trial.arm = arm;
  trial.size = run.size;
  if (!run.size.empty() && std::ranges::count(record.sizes, run.size) == 0) record.sizes.push_back(run.size);
  trial.seed = run.seed;
  trial.tokens = 1000 * run.steps;
  trial.values = {{"optimizer.lr", fmt::format("{}", run.lr)}};
  trial.role = run.seed == 1 ? TrialRole::tuning : TrialRole::repeat;
  for (const TrialState state : {TrialState::running, TrialState::finished, TrialState::diverged, TrialState::failed}) {
    if (run.status == name_of(state)) trial.state = state;
  }
  if (trial.state == TrialState::finished) trial.loss = run.loss;
  if (trial.state != TrialState::pending && trial.state != TrialState::failed) write_run(out_ / trial.folder, run);
  return trial;
}

Winner& MadeUpSweep::add_winner(const std::string& arm, const MadeUpRun& run) {
  const TrialRecord& trial = add(arm, run);
  return arm_named(arm).winners.emplace_back(Winner{trial.tokens, trial.folder, {}, run.size});
}

// Only the baseline's rule matters to the report.
void write_published_sweep(const std::filesystem::path& out) {
  MadeUpSweep sweep(out);
  for (const PublishedResult& result : kPublished) {
    for (int i = 0; i < 4; ++i) {
      sweep.add_winner(result.name, {.optimizer = result.name == std::string("adamw") ? "adamw" : "lion",
                                     .loss = result.losses.at(i),
                                     .steps = 40 << i});
    }
  }
  sweep.save();
}

}  // namespace lathe
