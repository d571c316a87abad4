// Everything that describes a run, read and checked.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "apps/train/batch_sizes.h"
#include "data/config.h"
#include "dist/config.h"
#include "model/config.h"
#include "optim/config.h"
#include "optim/schedule.h"
#include "runtime/device.h"
#include "runtime/weights.h"

namespace lathe {

enum class PrecisionChoice : uint8_t { automatic, fp32, bf16, fp8 };

struct TrainConfig {
  int64_t steps = 200;
  std::optional<int64_t> tokens;  // the token budget, if one was given; `steps` then follows from it
  std::optional<int64_t> stop_after;
  std::optional<double> max_minutes;
  int64_t seq_len = 128;
  int64_t batch_size = 16;
  std::optional<BatchRamp> batch_ramp;  // up to batch_size
  int64_t micro_batch_size = 16;
  bool micro_batch_size_is_given = false;
  double grad_clip = 1;
  int64_t max_skipped_steps = 0;
  bool document_mask = false;
  std::optional<int64_t> end_of_text;  // only with the mask; if it is not given, opening the data sets it

  PrecisionChoice precision = PrecisionChoice::automatic;
  bool master_weights = true;
  bool recompute = false;
  bool deterministic_attention = true;
  std::optional<int64_t> threads;

  int64_t eval_every = 100;
  int64_t eval_tokens = 1 << 20;
  std::optional<std::string> eval_choices;
  int64_t checkpoint_every = 100;
  int64_t keep_last = 2;
  int64_t keep_every = 0;
  bool background_saves = true;
  std::optional<std::string> resume_from;
  int64_t param_metrics_every = 0;
  int64_t diagnostics_every = 0;
  std::optional<double> peak_flops;

  BatchSizes batch_sizes() const { return {batch_size, seq_len, batch_ramp}; }
  // Every batch is a multiple of this one.
  int64_t smallest_batch() const { return batch_ramp ? batch_ramp->from : batch_size; }
  // These two are of a full batch.
  int64_t tokens_per_step() const { return batch_size * seq_len; }
  int64_t micro_batches() const { return batch_size / micro_batch_size; }
  // The step at which the run ends, if it has taken `tokens_done` in `steps_done`, in batches of any size.
  int64_t steps_from(int64_t steps_done, int64_t tokens_done) const;
  // Where this invocation ends.
  int64_t last_step() const { return std::min(steps, stop_after.value_or(steps)); }
};

struct RunConfig {
  std::string out;
  int64_t seed = 1;
  std::optional<DeviceKind> device;  // absent for `auto`
  ModelConfig model;
  std::optional<std::string> init_from;  // model.init_from
  DataConfig data;
  TrainConfig train;
  Schedule schedule;
  std::optional<Schedule> fallback_schedule;  // absent if the fallback follows `schedule`
  OptimizerConfig optimizer;
  ConfigNode given_optimizer;  // its section as written, where a schedule may still be a fraction of the run
  DistConfig dist;

  // A key that asks for validation although data.val is not set, not even to null. load_run_config finds it.
  std::optional<std::string> unmet_validation_key;

  // Every key with the value in force. Rereading this tree gives the same RunConfig.
  ConfigNode resolved;
  // The same as a file that can be run again. It leaves out train.steps if that follows from train.tokens.
  std::string yaml() const;

  // "file:line: train.steps" for "train.steps", to start a message.
  std::string where(const std::string& key) const;
};

// The learning rates and warm-up where none are given: those of default_rates.h, or each rule's own and no warm-up.
enum class DefaultRates : uint8_t { by_width, of_rule };

// These touch no data, unless model.vocab_size is left to it: then they read one file's header. With
// model.init_from they read that folder's config.json and tokenizer.
RunConfig read_run_config(const ConfigNode& tree, DefaultRates rates = DefaultRates::by_width);
// With `resumes`, the layers are merged as they were when the run in `out` began, if there is one.
// Under train.tokens, only `lathe train` checks that the schedule fits, since that depends on the run's first batch.
RunConfig load_run_config(const std::filesystem::path& path, const std::vector<std::string>& overrides,
                          bool resumes = false);
// Reads a configuration that a run has stored. It is complete, and its warnings are not repeated.
RunConfig reread_run_config(const ConfigNode& tree);

// Sets both schedules from the `schedule` section, as read_schedule() reads one.
void read_schedules(Section& keys, RunConfig& config, int64_t total_steps, bool is_final = true);

// Also applies train.threads and train.deterministic_attention.
Device& open_configured_device(const RunConfig& config);

// Replaces `auto` by bf16 on a GPU and fp32 elsewhere, in the resolved tree too, and returns the result.
Precision settle_precision(RunConfig& config, DeviceKind device);

// Fits the batch to the ranks: sets the default train.micro_batch_size, in the resolved tree too, and throws InputError
// unless all ranks get the same number of micro-batches. With dist.reproducible some may get one fewer.
void settle_batch(RunConfig& config, int world_size);

}  // namespace lathe
