#include "apps/train/config.h"

#include <array>

#include "apps/terminal.h"
#include "apps/train/config_file.h"
#include "apps/train/default_rates.h"
#include "apps/train/layout.h"
#include "apps/train/run_folder.h"
#include "apps/train/start/init_from.h"
#include "data/dataset.h"
#include "runtime/base/count.h"
#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/config/yaml.h"
#include "runtime/host/parallel.h"

namespace lathe {
namespace {

// Far above any real run, and low enough that a run's token count fits in 64 bits.
constexpr int64_t kMaxSteps = 1'000'000'000;
constexpr int64_t kMaxTokensPerStep = 1 << 30;
constexpr Range kStep = between(1, kMaxSteps);
constexpr Range kInterval = between(0, kMaxSteps);
constexpr Range kBatchSide = between(1, 1 << 24);

const char* key_of_smallest_batch(const TrainConfig& config) {
  return config.batch_ramp ? "train.batch_ramp.from" : "train.batch_size";
}

std::optional<BatchRamp> read_batch_ramp(Section& train) {
  Section& keys = train.child("batch_ramp");
  if (!train.has("batch_ramp")) {
    train.resolve("batch_ramp", {});
    return std::nullopt;
  }
  BatchRamp ramp;
  keys.read("from", ramp.from, kBatchSide);
  keys.read("tokens", ramp.tokens, between(1, 0x1p53));
  keys.finish();
  if (!keys.has("from") || !keys.has("tokens")) keys.reject("", "needs from and tokens, as in {from: 4, tokens: 1e6}");
  return ramp;
}

void check_ramp(const Section& keys, const TrainConfig& config) {
  const BatchRamp& ramp = *config.batch_ramp;
  if (ramp.from >= config.batch_size || config.batch_size % ramp.from != 0) {
    keys.reject("batch_ramp", fmt::format("rises by its `from` = {}, which must be below train.batch_size = {} and "
                                          "divide it; change one of them",
                                          ramp.from, config.batch_size));
  }
  if (!config.tokens) {
    const int64_t steps = std::max(config.steps, ceil_div(ramp.tokens, config.tokens_per_step()));
    keys.reject("batch_ramp",
                fmt::format("needs the run's length in tokens; set train.tokens={:.0f} in place of train.steps, which "
                            "is {} full batches",
                            static_cast<double>(steps) * static_cast<double>(config.tokens_per_step()), steps));
  }
  if (ramp.tokens > *config.tokens) {
    keys.reject("batch_ramp", fmt::format("takes {} tokens, and the run only train.tokens = {}; shorten the ramp",
                                          ramp.tokens, *config.tokens));
  }
}

void check_batch(const Section& keys, const TrainConfig& config) {
  if (config.batch_ramp) check_ramp(keys, config);
  if (config.smallest_batch() % config.micro_batch_size != 0) {
    keys.reject("micro_batch_size", fmt::format("= {} does not divide {} = {}; use {}", config.micro_batch_size,
                                                key_of_smallest_batch(config), config.smallest_batch(),
                                                list_divisors(config.smallest_batch())));
  }
  if (config.tokens_per_step() > kMaxTokensPerStep) {
    keys.reject("batch_size",
                fmt::format("= {} times train.seq_len = {} is {} tokens a step; keep it within {}", config.batch_size,
                            config.seq_len, config.tokens_per_step(), kMaxTokensPerStep));
  }
}

int64_t steps_for_tokens(Section& keys, int64_t tokens, const TrainConfig& config) {
  const int64_t steps = config.batch_sizes().steps_until(0, tokens);
  if (steps > kMaxSteps) keys.reject("tokens", fmt::format("would take {} steps; keep it within {}", steps, kMaxSteps));
  keys.resolve("steps", ConfigNode::scalar(std::to_string(steps)));
  return steps;
}

TrainConfig read_train_config(Section& keys, bool is_stored) {
  TrainConfig config;
  keys.read("steps", config.steps, kStep);
  keys.read("tokens", config.tokens, kPositive);
  keys.read("stop_after", config.stop_after, kStep);
  keys.read("max_minutes", config.max_minutes, kPositive);
  keys.read("seq_len", config.seq_len, kBatchSide);
  keys.read("batch_size", config.batch_size, kBatchSide);
  config.batch_ramp = read_batch_ramp(keys);
  config.micro_batch_size = config.smallest_batch();
  config.micro_batch_size_is_given = keys.has("micro_batch_size");
  keys.read("micro_batch_size", config.micro_batch_size, kBatchSide);
  keys.read("grad_clip", config.grad_clip, kNonNegative);
  keys.read("max_skipped_steps", config.max_skipped_steps, kInterval);
  keys.read("document_mask", config.document_mask);
  keys.read("end_of_text", config.end_of_text, kNonNegative);

  keys.read_enum("precision", config.precision, {"auto", "fp32", "bf16", "fp8"});
  keys.read("master_weights", config.master_weights);
  keys.read("recompute", config.recompute);
  keys.read("deterministic_attention", config.deterministic_attention);
  keys.read("threads", config.threads, between(1, 1024));

  keys.read("eval_every", config.eval_every, kInterval);
  keys.read("eval_tokens", config.eval_tokens, kPositive);
  keys.read("eval_choices", config.eval_choices);
  keys.read("checkpoint_every", config.checkpoint_every, kInterval);
  keys.read("keep_last", config.keep_last, kStep);
  keys.read("keep_every", config.keep_every, kInterval);
  keys.read("background_saves", config.background_saves);
  keys.read("resume_from", config.resume_from);
  keys.read("param_metrics_every", config.param_metrics_every, kInterval);
  keys.read("diagnostics_every", config.diagnostics_every, kInterval);
  keys.read("peak_flops", config.peak_flops, {1e6, kInfinity, true, false});
  keys.finish();

  check_batch(keys, config);
  if (config.end_of_text && !config.document_mask) {
    keys.reject("end_of_text", "has no effect without train.document_mask; set that to true, or this to null");
  }
  if (config.resume_from == "") keys.reject("resume_from", "is empty; name a run or a checkpoint, or set it to null");
  if (config.tokens && !keys.has("steps")) {
    config.steps = steps_for_tokens(keys, *config.tokens, config);
  } else if (config.tokens && !is_stored) {
    keys.reject("tokens", "and train.steps both set the run's length; give only one");
  }
  return config;
}

// "15 or 18": the positive multiples of `unit` that lie nearest to `value`.
std::string nearest_multiples(int64_t value, int64_t unit) {
  const int64_t above = round_up(value, unit);
  return above == unit ? std::to_string(above) : fmt::format("{} or {}", above - unit, above);
}

// `ranks` are the data-parallel ones.
[[noreturn]] void reject_uneven_batch(const RunConfig& config, int ranks) {
  const TrainConfig& train = config.train;
  const char* key = key_of_smallest_batch(train);
  const char* noun = config.dist.pipeline > 1 ? "ranks a stage" : "ranks";
  const int64_t batch = train.smallest_batch();
  const int64_t round = ranks * (train.micro_batch_size_is_given ? train.micro_batch_size : 1);
  const std::string divisor =
      train.micro_batch_size_is_given
          ? fmt::format("train.micro_batch_size x {} = {} x {} = {}", noun, train.micro_batch_size, ranks, round)
          : fmt::format("the {} {}", ranks, noun);
  std::string fixes = fmt::format("set {} to {}", key, nearest_multiples(batch, round));
  if (batch % ranks == 0) fixes += ", or train.micro_batch_size to " + list_divisors(batch / ranks);
  reject(
      "{} = {} is not a multiple of {}; {}, or run on {} {}. With dist.reproducible=true and a "
      "train.micro_batch_size, any number of ranks can share this batch",
      config.where(key), batch, divisor, fixes,
      list_divisors(train.micro_batch_size_is_given ? batch / train.micro_batch_size : batch), noun);
}

std::optional<DeviceKind> read_device(Section& keys) {
  constexpr std::array<std::optional<DeviceKind>, 4> kKinds = {std::nullopt, DeviceKind::cpu, DeviceKind::cuda,
                                                               DeviceKind::reference};
  size_t choice = 0;
  keys.read_choice("device", choice, {"auto", "cpu", "cuda", "reference"});
  return kKinds.at(choice);
}

enum class ConfigOf : uint8_t { new_run, new_or_resumed_run, stored_run };

void refuse_ambiguous_sizes(const ConfigNode& tree) {
  for (const auto& [key, value] : flatten_config(tree)) {
    const std::optional<std::string> decimal = expand_count(value.text);
    if (!decimal || !is_binary_size(key)) continue;
    reject("{}: {} = {} may mean {}, or count in 1024s; write the digits", value.origin, key, value.text, *decimal);
  }
}

RunConfig read_complete_config(const ConfigNode& tree, ConfigOf kind) {
  refuse_ambiguous_sizes(tree);
  RunConfig config;
  Section keys(tree);
  keys.read("out", config.out);
  keys.read("seed", config.seed, kNonNegative);
  config.device = read_device(keys);
  Section& model = keys.child("model");
  Section& data = keys.child("data");
  Section& train = keys.child("train");
  Section& schedule = keys.child("schedule");
  Section& optimizer = keys.child("optimizer");
  Section& dist = keys.child("dist");
  keys.finish();
  if (config.out.empty()) keys.reject("out", "is empty; name the folder for this run");

  config.data = read_data_config(data);
  config.train = read_train_config(train, kind == ConfigOf::stored_run);
  const bool may_continue = kind != ConfigOf::new_run || config.train.resume_from;
  // Under a token budget, schedules count steps of the run's first train.batch_size, which only the stored run knows.
  const int64_t full_steps =
      config.train.batch_ramp ? ceil_div(*config.train.tokens, config.train.tokens_per_step()) : config.train.steps;
  read_schedules(schedule, config, full_steps, !config.train.tokens || !may_continue);
  if (const ConfigNode* given = tree.find("optimizer")) config.given_optimizer = *given;
  config.optimizer = read_optimizer_config(optimizer, config.train.steps);
  if (config.fallback_schedule && !config.optimizer.fallback) {
    schedule.reject("fallback",
                    fmt::format("has no effect, since {} has no fallback here; remove it with schedule.fallback=null",
                                config.optimizer.main.name));
  }
  config.dist = read_dist_config(dist);
  if (config.dist.reproducible && !config.train.deterministic_attention) {
    train.reject("deterministic_attention",
                 "= false gives other bits in each run, against dist.reproducible; remove one");
  }
  if (!config.data.val.empty() && config.train.eval_tokens < config.train.seq_len) {
    train.reject("eval_tokens", fmt::format("= {} is less than one sample of train.seq_len = {}; raise it",
                                            config.train.eval_tokens, config.train.seq_len));
  }
  if (config.train.eval_choices && config.data.val.empty()) {
    train.reject("eval_choices",
                 "is scored at each validation, but there is no data.val; name one, or set this to null");
  }

  model.read("init_from", config.init_from);
  ModelDefaults defaults{.vocab_size = std::nullopt, .seq_len = config.train.seq_len};
  if (!model.has("vocab_size")) defaults.vocab_size = default_vocab_size(config.data);
  config.model = read_model_config(model, defaults);
  if (config.train.end_of_text >= config.model.vocab_size) {
    train.reject("end_of_text", fmt::format("is outside the vocabulary; give an id below {}", config.model.vocab_size));
  }
  config.resolved = keys.resolved();
  return config;
}

// The key of this layer that asks for validation, unless the layer also sets data.val, even to null.
std::optional<std::string> unanswered_validation_key(const ConfigNode& layer) {
  const ConfigNode* data = layer.find("data");
  if (data != nullptr && data->find("val") != nullptr) return std::nullopt;
  std::map<std::string, ConfigNode> entries = flatten_config(layer);
  for (const char* key : {"train.eval_every", "train.eval_tokens"}) {
    if (entries[key].kind == ConfigNode::Kind::scalar && entries[key].text != "0") return key;
  }
  return std::nullopt;
}

}  // namespace

int64_t TrainConfig::steps_from(int64_t steps_done, int64_t tokens_done) const {
  return tokens ? steps_done + batch_sizes().steps_until(tokens_done, *tokens) : steps;
}

std::string RunConfig::yaml() const {
  ConfigNode tree = resolved;
  if (train.tokens) tree.find("train")->set("steps", {});
  return to_yaml(tree);
}

std::string RunConfig::where(const std::string& key) const {
  const std::string origin = flatten_config(resolved)[key].origin;
  return origin.empty() ? key : origin + ": " + key;
}

RunConfig read_run_config(const ConfigNode& tree, DefaultRates rates) {
  RunConfig config = read_complete_config(merge_init_from(tree), ConfigOf::new_run);
  if (rates == DefaultRates::by_width) choose_default_rates(tree, config);
  return config;
}

RunConfig load_run_config(const std::filesystem::path& path, const std::vector<std::string>& overrides, bool resumes) {
  ConfigNode tree = load_config_file(path);
  const ConfigNode command_line = parse_overrides(overrides);
  apply_layer(tree, command_line);
  if (Section(tree).has("sweep")) {
    Section(tree).reject("sweep", "makes this a sweep, and not one run; use `lathe sweep`, with --dry-run to plan it");
  }
  if (!Section(tree).has("out")) tree.set("out", ConfigNode::scalar(("runs" / path.stem()).string()));
  if (resumes && RunFolder(tree.find("out")->text).began_in_first_release()) drop_carried_keys(tree);
  RunConfig config = read_complete_config(merge_init_from(tree), ConfigOf::new_or_resumed_run);
  choose_default_rates(tree, config);
  for (const ConfigNode& layer : {command_line, tree}) {
    if (config.data.val.empty() && !config.unmet_validation_key) {
      config.unmet_validation_key = unanswered_validation_key(layer);
    }
  }
  return config;
}

RunConfig reread_run_config(const ConfigNode& tree) {
  const ScopedWarningHandler silence([](const std::string& /*message*/) {});
  return read_complete_config(tree, ConfigOf::stored_run);
}

void read_schedules(Section& keys, RunConfig& config, int64_t total_steps, bool is_final) {
  Section& fallback = keys.child("fallback");
  config.schedule = read_schedule(keys, total_steps, is_final);
  if (keys.has("fallback")) {
    config.fallback_schedule = read_schedule(fallback, total_steps, is_final);
  } else {
    keys.resolve("fallback", {});
  }
}

Device& open_configured_device(const RunConfig& config) {
  if (config.train.threads) set_thread_count(static_cast<int>(*config.train.threads));
  try {
    Device& device = config.device ? open_device(*config.device) : open_best_device();
    device.set_deterministic_attention(config.train.deterministic_attention);
    return device;
  } catch (const InputError& error) {
    reject("{}: {}", config.where("device"), error.what());
  }
}

Precision settle_precision(RunConfig& config, DeviceKind device) {
  PrecisionChoice& choice = config.train.precision;
  if (choice == PrecisionChoice::automatic) {
    choice = device == DeviceKind::cuda ? PrecisionChoice::bf16 : PrecisionChoice::fp32;
  }
  const Precision precision{choice == PrecisionChoice::fp32 ? DType::f32 : DType::bf16, config.train.master_weights,
                            choice == PrecisionChoice::fp8};
  if (!precision.master_weights && precision.compute == DType::f32) {
    reject("{} = false needs bf16 weights, and this run is in fp32; remove it, or set train.precision: bf16",
           config.where("train.master_weights"));
  }
  config.resolved.find("train")->find("precision")->text = name_of(precision);
  return precision;
}

void settle_batch(RunConfig& config, int world_size) {
  TrainConfig& train = config.train;
  const Grid grid = grid_for(config, world_size);
  const int ranks = grid.data_parallel;
  const int64_t batch = train.smallest_batch();
  if (train.micro_batch_size_is_given) {
    const bool is_even = batch % (train.micro_batch_size * ranks) == 0;
    if (!is_even && !config.dist.reproducible) reject_uneven_batch(config, ranks);
    return;
  }
  if (config.dist.reproducible && world_size > 1) {
    reject("{} needs train.micro_batch_size, whose default changes with the number of ranks; set it to {}",
           config.where("dist.reproducible"), list_divisors(batch));
  }
  if (batch % ranks != 0) reject_uneven_batch(config, ranks);
  // A pipeline needs many micro-batches.
  train.micro_batch_size = std::max<int64_t>(batch / ranks / busy_rounds(grid.pipeline), 1);
  while (batch / ranks % train.micro_batch_size != 0) --train.micro_batch_size;
  config.resolved.find("train")->find("micro_batch_size")->text = std::to_string(train.micro_batch_size);
}

}  // namespace lathe
