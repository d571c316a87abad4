#include "data/shards/overlap.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <span>
#include <unordered_map>

#include "data/shards/file_set.h"
#include "runtime/io/sampled_checksum.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

std::string samples_of(const fs::path& path) {
  constexpr int64_t kChunks = 16;
  const InputFile file(path);
  Checksum checksum;
  add_sampled_chunks(checksum, file, 0, file.size(), kChunks);
  return checksum.hex();
}

// Full shards all have one size, so samples tell them apart before any is read whole.
std::optional<std::string> find_common_file(const std::multimap<int64_t, fs::path>& trained_by_size,
                                            const FileSet& set) {
  for (const fs::path& path : list_files(set)) {
    const int64_t size = InputFile(path).size();
    const auto [first, last] = trained_by_size.equal_range(size);
    if (size == 0 || first == last) continue;
    const std::string samples = samples_of(path);
    for (auto entry = first; entry != last; ++entry) {
      const fs::path& other = entry->second;
      if (fs::equivalent(path, other)) return fmt::format("{}: {} is in data.train too", set.where, path.string());
      if (samples_of(other) != samples || digest_file(other) != digest_file(path)) continue;
      return fmt::format("{}: {} is a copy of {}, which is in data.train", set.where, path.string(), other.string());
    }
  }
  return std::nullopt;
}

// Looks for evenly spaced passages of the validation sets among other tokens, by a rolling hash (Rabin and Karp).
class PassageSearch {
 public:
  static constexpr int64_t kLength = 128;  // beyond what unrelated texts share by chance

  explicit PassageSearch(const std::vector<ValidationSet>& sets) : may_be_wanted_(size_t{1} << kFilterBits) {
    constexpr int64_t kMostPassages = 256;
    for (const ValidationSet& set : sets) {
      const std::span<const int32_t> ids = set.samples.inputs;
      const int64_t count = std::min(kMostPassages, std::ssize(ids) / kLength);
      std::vector<uint64_t>& hashes = passages_.emplace_back(count);
      for (int64_t i = 0; i < count; ++i) {
        for (const int32_t id : ids.subspan(i * std::ssize(ids) / count, kLength)) hashes[i] = append(hashes[i], id);
        is_found_[hashes[i]] = false;
        may_be_wanted_[filter_of(hashes[i])] = true;
      }
    }
  }

  void search(TokenSource& source, int64_t first, int64_t count) {
    constexpr int64_t kChunk = 1 << 18;
    uint64_t oldest = kBase;  // the factor of the id that leaves a passage
    for (int64_t i = 0; i < kLength; ++i) oldest *= kBase;
    std::vector<int32_t> ids;
    for (int64_t at = 0; at < count && !is_found_.empty(); at += kChunk) {
      ids.resize(std::min(kChunk + kLength - 1, count - at));
      source.read(first + at, ids);
      uint64_t hash = 0;
      for (int64_t i = 0; i < std::ssize(ids); ++i) {
        hash = append(hash, ids[i]) - (i < kLength ? 0 : oldest * (static_cast<uint64_t>(ids[i - kLength]) + 1));
        if (!may_be_wanted_[filter_of(hash)]) continue;
        if (const auto wanted = is_found_.find(hash); wanted != is_found_.end()) wanted->second = true;
      }
    }
  }

  int64_t passages(size_t set) const { return std::ssize(passages_[set]); }
  int64_t found(size_t set) const {
    return std::ranges::count_if(passages_[set], [&](uint64_t hash) { return is_found_.at(hash); });
  }

 private:
  static constexpr uint64_t kBase = 0x9e3779b97f4a7c15ULL;
  static constexpr int kFilterBits = 18;

  static uint64_t append(uint64_t hash, int32_t id) { return (hash + static_cast<uint64_t>(id) + 1) * kBase; }
  static size_t filter_of(uint64_t hash) { return hash >> (64 - kFilterBits); }

  std::vector<std::vector<uint64_t>> passages_;  // by set
  std::unordered_map<uint64_t, bool> is_found_;
  std::vector<bool> may_be_wanted_;  // spares nearly every position a look-up
};

}  // namespace

std::optional<std::string> find_overlap(const DataConfig& config, const TrainingSet& training,
                                        const std::vector<ValidationSet>& validation) {
  if (validation.empty() || config.synthetic_tokens) return std::nullopt;
  std::multimap<int64_t, fs::path> trained_by_size;
  for (const FileSet& set : training_files(config)) {
    for (const fs::path& path : list_files(set)) trained_by_size.emplace(InputFile(path).size(), path);
  }
  for (const ValidationSet& set : validation) {
    if (std::optional<std::string> common = find_common_file(trained_by_size, set.files)) return common;
  }

  PassageSearch search(validation);
  const auto search_if_small = [&](const SourceInfo& info, int64_t first) {
    if (!info.checksum_is_sampled) search.search(*training.source, first, info.tokens);
  };
  if (training.parts.empty()) search_if_small(training.source->info(), 0);
  for (size_t i = 0; i < training.parts.size(); ++i) {
    search_if_small(training.parts[i].info, training.order.mixture[i].first_sample * training.order.seq_len);
  }
  // Any real corpus repeats some passages, such as a licence.
  for (size_t i = 0; i < validation.size(); ++i) {
    if (2 * search.found(i) <= search.passages(i)) continue;
    return fmt::format("{}: {} of {} passages of {} tokens from it are in data.train too", validation[i].files.where,
                       search.found(i), search.passages(i), PassageSearch::kLength);
  }
  return std::nullopt;
}

}  // namespace lathe
