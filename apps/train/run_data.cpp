#include "apps/train/run_data.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "data/shards/overlap.h"
#include "runtime/base/log.h"
#include "runtime/base/require.h"
#include "runtime/io/json_limits.h"
#include "runtime/io/lines.h"

namespace lathe {
namespace {

using Json = nlohmann::json;

void require_headerless_used(const RunConfig& config, const RunData& data) {
  if (config.data.headerless == nullptr) return;
  for (const auto& [key, info] : data.sources()) {
    if (info.format == config.data.headerless->name) return;
  }
  reject("{} is for .bin files without a header, and the data has none; remove it", config.where("data.headerless"));
}

// What the run's last start recorded of its data. Null without one.
Json last_data_of(const std::filesystem::path& run) {
  Json data;
  for_each_line(run / "starts.jsonl", [&](std::string_view line, bool /*has_ended*/) {
    if (!json_excess(line).empty()) return;
    if (const Json start = Json::parse(line, nullptr, false); start.contains("data")) data = start["data"];
  });
  return data;
}

// Absent unless these are the very tokens that were recorded.
std::optional<RunData> open_as_recorded(const Json& recorded, RunConfig& config, bool literally) {
  RunConfig tried = config;
  tried.data.reads_literally = literally;
  try {
    RunData data = open_run_data(tried);
    for (const auto& [key, checksum] : data.checksums()) {
      const auto set = recorded.find(key.substr(key.find('.') + 1));
      if (set == recorded.end() || !set->contains("checksum") || set->at("checksum") != checksum) return std::nullopt;
    }
    config = std::move(tried);
    return data;
  } catch (const InputError&) {
    return std::nullopt;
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

RunData open_data_to_train(RunConfig& config, bool restarts) {
  if (const Json recorded = restarts ? Json() : last_data_of(config.out); recorded.is_object()) {
    for (const bool literally : {false, true}) {
      std::optional<RunData> data = open_as_recorded(recorded, config, literally);
      if (!data) continue;
      if (const std::optional<std::string> overlap = find_overlap(config.data, data->training, data->validation)) {
        warn(*overlap + ", so it is not held out; the run goes on as it began, but a new one would be refused");
      }
      return std::move(*data);
    }
  }
  RunData data = open_run_data(config);
  require_held_out(config, data);
  return data;
}

}  // namespace lathe
