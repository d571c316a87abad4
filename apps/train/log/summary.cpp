#include "apps/train/log/summary.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "apps/train/config_file.h"
#include "apps/train/default_rates.h"
#include "apps/train/session.h"
#include "model/cost.h"
#include "optim/groups.h"
#include "runtime/base/integer.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

std::string counted(int64_t count, const char* one, const char* many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string describe_source(const SourceInfo& info) {
  if (info.files == 0) return fmt::format("{} {} tokens", format_count(info.tokens), info.format);
  return fmt::format("{} tokens in {} {}", format_count(info.tokens), info.files,
                     info.files == 1 ? info.format + " file" : info.format + " files");
}

int64_t tokens_at_end(const TrainConfig& train, const RunPosition& from) {
  return train.batch_sizes().tokens_after(from.tokens, train.steps - from.step);
}

std::string describe_training_data(const RunConfig& config, const TrainingSet& set, const RunPosition& from) {
  const int64_t samples =
      std::max<int64_t>(from.samples + (tokens_at_end(config.train, from) - from.tokens) / config.train.seq_len, 1);
  const auto describe = [&](const SourceInfo& info, int64_t taken, int64_t per_epoch) {
    return fmt::format("{}, {}; the run takes {:.3g} epochs", describe_source(info),
                       config.data.shuffle ? "shuffled" : "in order",
                       static_cast<double>(taken) / static_cast<double>(per_epoch));
  };
  if (set.parts.empty()) return "train: " + describe(set.source->info(), samples, set.order.samples);
  const std::vector<int64_t> counts = set.order.counts_before(samples);
  std::string text;
  for (size_t i = 0; i < counts.size(); ++i) {
    text += fmt::format(
        "{}train.{} ({:.3g}%): {}", i > 0 ? "\n" : "", set.parts[i].files.name,
        100 * static_cast<double>(counts[i]) / static_cast<double>(samples),
        describe(set.parts[i].info, set.order.mixture[i].earlier + counts[i], set.order.mixture[i].samples));
  }
  return text;
}

std::string describe_data(const RunConfig& config, const RunData& data, const RunPosition& from) {
  std::string text = describe_training_data(config, data.training, from);
  if (data.validation.empty()) text += "\nval: none";
  for (const ValidationSet& set : data.validation) {
    text += fmt::format("\n{}: the first {} of {}", set.files.name.empty() ? "val" : "val." + set.files.name,
                        format_count(std::ssize(set.samples.inputs)), describe_source(set.info));
  }
  if (data.choices) text += "\nchoices: " + describe_choices(*data.choices);
  if (config.train.end_of_text) text += fmt::format("\ndocument mask: from each token {}", *config.train.end_of_text);
  if (config.data.tokenizer.value_or(kByteTokenizer) != kByteTokenizer)
    text += "\ntokenizer: " + *config.data.tokenizer;
  return text;
}

std::string describe_batch(const TrainConfig& train, const RunPosition& from) {
  const bool had_others = from.tokens != train.batch_sizes().tokens_after(0, from.step);
  return fmt::format("{}{} {}{} x {} tokens in {}; {} tokens in all{}", counted(train.steps, "step", "steps"),
                     had_others ? ", from here on of" : " of", train.batch_ramp ? "up to " : "", train.batch_size,
                     train.seq_len, counted(train.micro_batches(), "micro-batch", "micro-batches"),
                     format_count(tokens_at_end(train, from)), describe_ramp(train));
}

template <class Load>
double max_over_mean(const std::vector<OwnerLoad>& loads, Load OwnerLoad::* member) {
  double largest = 0;
  double sum = 0;
  for (const OwnerLoad& load : loads) {
    largest = std::max(largest, static_cast<double>(load.*member));
    sum += static_cast<double>(load.*member);
  }
  return sum > 0 ? largest * static_cast<double>(loads.size()) / sum : 1;
}

std::string describe_ranks(const RunConfig& config, const Communicator& world, const ShardPlan& plan) {
  const Grid& grid = plan.grid;
  const Imbalance imbalance = imbalance_of(plan);
  std::string text =
      fmt::format("{} through {}; {}\nimbalance (max/mean) {:.2f} in update work and {:.2f} in state", world.size(),
                  world.library(), describe_sharding(plan), imbalance.flops, imbalance.state_bytes);
  if (grid.pipeline > 1) {
    const int64_t rounds = ceil_div(config.train.micro_batches(), grid.data_parallel);
    text += fmt::format(
        "\ncut before layers [{}]; the bubble adds {:.0f}% to a step of {}", fmt::join(cuts_of(config), ", "),
        100.0 * (grid.pipeline - 1) / static_cast<double>(rounds * grid.chunks), counted(rounds, "round", "rounds"));
  }
  if (const int64_t busy = config.train.micro_batches() % grid.data_parallel * grid.pipeline; busy > 0) {
    text += fmt::format("\n{} idle in each step's last round of micro-batches",
                        counted(world.size() - busy, "rank is", "ranks are"));
  }
  return text;
}

}  // namespace

std::string describe_optimizer(const RunConfig& config, const Registry& registry) {
  for (const std::string& key : idle_state_types(config.optimizer, registry)) {
    warn(fmt::format("{} has no effect, since this optimizer cannot store that state in low precision; remove it",
                     config.where("optimizer." + key)));
  }
  const std::string defaults = describe_default_rates(config);
  return describe_groups(config.optimizer, registry) + (defaults.empty() ? "" : "defaults: " + defaults);
}

std::string describe_model(const RunConfig& config, const Registry& registry) {
  const ModelConfig& model = config.model;
  std::string text = fmt::format("{}, {} parameters: {}, dim {}, {}, vocabulary {}",
                                 flatten_config(config.resolved)["model.arch"].text,
                                 format_count(registry.parameter_count()), counted(model.layers, "layer", "layers"),
                                 model.dim, counted(model.heads, "head", "heads"), model.vocab_size);
  if (!model.moe) return text;
  return text + fmt::format("\na token takes {} of {}, so {} parameters are active", model.moe->top_k,
                            counted(model.moe->experts, "expert", "experts"),
                            format_count(registry.parameter_count() - inactive_parameters(model)));
}

std::string describe_ramp(const TrainConfig& train) {
  if (!train.batch_ramp) return "";
  return fmt::format("\nthe batch rises from {0} sequences, by {0} at a time, over the first {1} tokens",
                     train.batch_ramp->from, format_count(train.batch_sizes().ramp_end()));
}

std::string describe_sharding(const ShardPlan& plan) {
  const Grid& grid = plan.grid;
  std::string text;
  if (grid.pipeline > 1) {
    text += fmt::format("{} pipeline stages of {}, ", grid.pipeline, counted(grid.data_parallel, "rank", "ranks"));
    if (grid.chunks > 1) text += fmt::format("{} chunks on each, ", grid.chunks);
  }
  if (grid.expert_parallel > 1) text += fmt::format("experts over {} ranks, ", grid.expert_parallel);
  text += fmt::format("ZeRO stage {}", plan.zero_stage);
  if (plan.zero_stage > 0 && plan.shard_size < grid.data_parallel)
    text += fmt::format(" within {} groups of {}", plan.world_size() / plan.shard_size, plan.shard_size);
  return plan.reproducible ? text + ", reproducible" : text;
}

Imbalance imbalance_of(const ShardPlan& plan) {
  const std::vector<OwnerLoad> loads = plan.loads();
  return {max_over_mean(loads, &OwnerLoad::flops), max_over_mean(loads, &OwnerLoad::state_bytes)};
}

std::string describe_run(const RunConfig& config, const RunData& data, const RunPosition& from,
                         const Registry& registry, const Device& device, const Communicator& world,
                         const ShardPlan& plan, const std::string& memory) {
  const std::string precision = flatten_config(config.resolved)["train.precision"].text;
  std::string text =
      labelled("device", fmt::format("{} ({}), {}", name_of(device.kind()), device.description(), precision));
  if (world.size() > 1) text += labelled("ranks", describe_ranks(config, world, plan));
  text += labelled("model", describe_model(config, registry));
  text += labelled("optimizer", describe_optimizer(config, registry));
  text += labelled("data", describe_data(config, data, from));
  text += labelled("length", describe_batch(config.train, from));
  return text + labelled("memory", memory);
}

}  // namespace lathe
