#include "apps/train/start/place.h"

#include <algorithm>
#include <utility>

#include "runtime/base/integer.h"
#include "runtime/random.h"

namespace lathe {
namespace {

// A source of training data, and how much of it the run has read.
struct Source {
  FileSet files;
  std::string checksum;
  SourcePlace place;
  int64_t samples_in_order = 0;  // its share of RunPosition::samples
};

std::vector<Source> sources_of(const DataConfig& data, const TrainingSet& training) {
  std::vector<Source> sources;
  const auto add = [&](const FileSet& files, const SourceInfo& info) {
    sources.push_back({files, info.checksum, {.tokens = info.tokens, .shuffled_as = files.name}});
  };
  if (training.parts.empty()) add(data.train, training.source->info());
  for (const TrainingSet::Part& part : training.parts) add(part.files, part.info);
  return sources;
}

std::vector<Source> sources_of(const DataConfig& data, const RunRecord& run) {
  const std::vector<FileSet> sets = data.mixture.empty() ? std::vector{data.train} : data.mixture;
  std::vector<double> weights(sets.size());
  std::ranges::transform(sets, weights.begin(), &FileSet::weight);
  SampleOrder order;
  for (const uint64_t share : shares_of_the_rest(weights)) order.mixture.push_back({.share = share});
  const std::vector<int64_t> counts = order.counts_before(run.position.samples);

  std::vector<Source> sources;
  for (size_t i = 0; i < sets.size(); ++i) {
    const std::string& key = sets[i].key;
    sources.push_back(
        {sets[i], run.data_checksums.contains(key) ? run.data_checksums.at(key) : "",
         run.position.sources.contains(key) ? run.position.sources.at(key) : SourcePlace{.shuffled_as = sets[i].name},
         counts[i]});
  }
  return sources;
}

// Finds the earlier source with the same tokens, under any name. On a resume, files with the same path and size count
// as the same source, repaired.
const Source* find_earlier(const Source& source, const std::vector<Source>& earlier, bool resumes) {
  const Source* renamed = nullptr;
  for (const Source& old : earlier) {
    const bool is_same = old.checksum == source.checksum;
    const bool is_repaired = resumes && old.files.patterns == source.files.patterns &&
                             (old.place.tokens == source.place.tokens || old.place.tokens == 0);
    if (old.files.key == source.files.key && (is_same || is_repaired)) return &old;
    if (is_same) renamed = &old;
  }
  return renamed;
}

// Converts a count of samples to another sequence length. It keeps the epoch, and rounds down to a whole sample.
int64_t recount(int64_t samples, int64_t tokens, int64_t old_seq_len, int64_t seq_len) {
  const int64_t old_epoch = std::max<int64_t>(sample_count(tokens, old_seq_len), 1);
  return samples / old_epoch * sample_count(tokens, seq_len) + samples % old_epoch * old_seq_len / seq_len;
}

// Each source continues where it was, and a new one begins at its start. Returns the position in the new data order.
int64_t carry_over(std::vector<Source>& sources, const EarlierRun& from, bool resumes, const RunConfig& config) {
  const RunRecord& run = from.checkpoint->run();
  const std::vector<Source> earlier = sources_of(from.config.data, run);
  const int64_t old_seq_len = from.config.train.seq_len;
  bool is_same_order = sources.size() == earlier.size() && config.train.seq_len == old_seq_len;
  for (size_t i = 0; is_same_order && i < sources.size(); ++i) {
    is_same_order = find_earlier(sources[i], earlier, resumes) == &earlier[i] &&
                    sources[i].files.key == earlier[i].files.key && sources[i].files.weight == earlier[i].files.weight;
  }

  for (Source& source : sources) {
    const Source* old = find_earlier(source, earlier, resumes);
    if (old == nullptr) continue;
    const int64_t read = old->place.earlier_samples + (is_same_order ? 0 : old->samples_in_order);
    source.place.earlier_samples = recount(read, source.place.tokens, old_seq_len, config.train.seq_len);
    source.place.shuffled_as = old->place.shuffled_as;
  }
  if (is_same_order) return run.position.samples;
  return config.data.mixture.empty() ? std::exchange(sources[0].place.earlier_samples, 0) : 0;
}

void set_order(SampleOrder& order, const std::vector<Source>& sources, uint64_t seed) {
  for (size_t i = 0; i < sources.size(); ++i) {
    const SourcePlace& place = sources[i].place;
    uint64_t& own_seed = order.mixture.empty() ? order.seed : order.mixture[i].seed;
    if (place.shuffled_as != sources[i].files.name) {
      own_seed = place.shuffled_as.empty() ? seed : seed ^ hash_name(place.shuffled_as);
    }
    if (!order.mixture.empty()) order.mixture[i].earlier = place.earlier_samples;
  }
}

// Under a token budget, the schedule counts steps of the run's first batch size, whatever the size is now.
void fit_to_budget(RunConfig& config, const RunPosition& position) {
  TrainConfig& train = config.train;
  train.steps = train.steps_from(position.step, position.tokens);
  if (!train.tokens) return;
  Section keys(*config.resolved.find("schedule"), "schedule");
  read_schedules(keys, config, ceil_div(*train.tokens, position.first_step_tokens));
}

}  // namespace

RunPosition take_up_place(const EarlierRun* source, bool resumes, RunConfig& config, TrainingSet& training) {
  std::vector<Source> sources = sources_of(config.data, training);
  RunPosition position;
  if (source != nullptr) {
    position = source->checkpoint->run().position;
    position.samples = carry_over(sources, *source, resumes, config);
  }
  position.sources.clear();
  for (const Source& each : sources) position.sources[each.files.key] = each.place;
  set_order(training.order, sources, config.seed);

  if (position.first_step_tokens == 0) {
    position.first_step_tokens = (source != nullptr ? source->config : config).train.tokens_per_step();
  }
  fit_to_budget(config, position);
  return position;
}

}  // namespace lathe
