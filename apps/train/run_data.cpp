#include "apps/train/run_data.h"

#include <optional>

#include "apps/train/document_mask.h"
#include "data/shards/overlap.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

void require_headerless_used(const RunConfig& config, const RunData& data) {
  if (config.data.headerless == nullptr) return;
  for (const auto& [key, info] : data.sources()) {
    if (info.format == config.data.headerless->name) return;
  }
  reject("{} is for .bin files without a header, and the data has none; remove it", config.where("data.headerless"));
}

std::optional<ChoiceSet> open_choices(const RunConfig& config) {
  if (!config.train.eval_choices) return std::nullopt;
  try {
    return read_choices(*config.train.eval_choices, config.data, {config.model.vocab_size, config.model.max_seq_len});
  } catch (const InputError& error) {
    reject("{}: {}", config.where("train.eval_choices"), error.what());
  }
}

}  // namespace

std::map<std::string, SourceInfo> RunData::sources() const {
  std::map<std::string, SourceInfo> by_key = {{"data.train", training.source->info()}};
  for (const TrainingSet::Part& part : training.parts) by_key[part.files.key] = part.info;
  for (const ValidationSet& set : validation) by_key[set.files.key] = set.info;
  return by_key;
}

std::map<std::string, std::string> RunData::checksums() const {
  std::map<std::string, std::string> by_key;
  for (const auto& [key, info] : sources()) by_key[key] = info.checksum;
  return by_key;
}

RunData open_run_data(RunConfig& config) {
  const bool names_tokenizer = config.data.tokenizer.has_value();
  adopt_tokenizer_of_data(config.data);
  const DataShape shape{config.model.vocab_size, config.train.seq_len};
  RunData data{open_training_set(config.data, shape, config.seed),
               open_validation_sets(config.data, shape, config.train.eval_tokens)};
  const SourceInfo& training = data.training.source->info();
  check_against_training_set(config.data, data.validation, training);
  require_headerless_used(config, data);
  if (!config.data.tokenizer && training.format == kText.name) config.data.tokenizer = kByteTokenizer;
  if (config.data.tokenizer && !names_tokenizer) {
    config.resolved.find("data")->set("tokenizer", ConfigNode::scalar(*config.data.tokenizer));
  }
  settle_end_of_text(config, data.training);
  data.choices = open_choices(config);
  return data;
}

void require_held_out(const RunConfig& config, const RunData& data) {
  if (const std::optional<std::string> overlap = find_overlap(config.data, data.training, data.validation)) {
    reject(
        "{}, so it is not held out; leave it out of data.train, let `lathe data prepare` hold out a share, or do "
        "without by data.val=null",
        *overlap);
  }
}

}  // namespace lathe
