#include "data/bpe/learn_merges.h"

#include <optional>
#include <queue>
#include <unordered_map>
#include <utility>

namespace lathe::bpe {
namespace {

using Pair = uint64_t;

Pair pair_of(int32_t left, int32_t right) { return static_cast<Pair>(left) << 32 | right; }

// Counts pairs once, and after that visits only the words that a merge changes.
class PairCounts {
 public:
  PairCounts(const WordIndex& words, std::span<const int64_t> counts, const ByteIds& byte_ids) {
    tokens_.reserve(words.bytes());
    for (int32_t index = 0; index < words.size(); ++index) {
      const size_t begin = tokens_.size();
      for (const char byte : words.word(index)) tokens_.push_back(byte_ids[static_cast<uint8_t>(byte)]);
      words_.push_back({begin, tokens_.size(), counts[index]});
      for (size_t at = begin + 1; at < tokens_.size(); ++at) add(tokens_[at - 1], tokens_[at], index);
    }
    queue_new_pairs();
  }

  // A pair's count only falls once it is queued, so a stale entry is corrected when it reaches the top.
  std::optional<Pair> pop_most_frequent() {
    while (!queue_.empty()) {
      const Candidate top = queue_.top();
      queue_.pop();
      const auto found = pairs_.find(top.pair);
      if (found == pairs_.end()) continue;
      if (found->second.count == top.count) return top.pair;
      queue_.push({found->second.count, top.pair});
    }
    return std::nullopt;
  }

  void apply(Merge merge) {
    const std::vector<int32_t> holders = std::move(pairs_.at(pair_of(merge.left, merge.right)).words);
    for (const int32_t index : holders) apply_to_word(merge, index);
    queue_new_pairs();
  }

 private:
  struct Word {
    size_t begin, end;  // in tokens_
    int64_t count;
  };

  struct Occurrences {
    int64_t count = 0;
    std::vector<int32_t> words;  // that hold the pair, or once did
  };

  struct Candidate {
    int64_t count;
    Pair pair;

    bool operator<(const Candidate& other) const {
      return count != other.count ? count < other.count : pair > other.pair;
    }
  };

  void add(int32_t left, int32_t right, int32_t index) {
    Occurrences& found = pairs_[pair_of(left, right)];
    if (found.count == 0) new_pairs_.push_back(pair_of(left, right));
    found.count += words_[index].count;
    if (found.words.empty() || found.words.back() != index) found.words.push_back(index);
  }

  void remove(int32_t left, int32_t right, int32_t index) {
    const auto found = pairs_.find(pair_of(left, right));
    found->second.count -= words_[index].count;
    if (found->second.count == 0) pairs_.erase(found);
  }

  void queue_new_pairs() {
    for (const Pair pair : std::exchange(new_pairs_, {})) {
      if (const auto found = pairs_.find(pair); found != pairs_.end()) queue_.push({found->second.count, pair});
    }
  }

  // Rewrites the word in place: a L R b becomes a M b.
  void apply_to_word(Merge merge, int32_t index) {
    Word& word = words_[index];
    size_t out = word.begin;
    for (size_t at = word.begin; at < word.end; ++at, ++out) {
      if (tokens_[at] != merge.left || at + 1 == word.end || tokens_[at + 1] != merge.right) {
        tokens_[out] = tokens_[at];
        continue;
      }
      remove(merge.left, merge.right, index);
      if (out > word.begin) {
        remove(tokens_[out - 1], merge.left, index);
        add(tokens_[out - 1], merge.merged, index);
      }
      if (at + 2 < word.end) {
        remove(merge.right, tokens_[at + 2], index);
        add(merge.merged, tokens_[at + 2], index);
      }
      tokens_[out] = merge.merged;
      ++at;
    }
    word.end = out;
  }

  std::vector<int32_t> tokens_;
  std::vector<Word> words_;
  std::unordered_map<Pair, Occurrences> pairs_;
  std::vector<Pair> new_pairs_;
  std::priority_queue<Candidate> queue_;
};

}  // namespace

std::vector<Merge> learn_merges(const WordIndex& words, std::span<const int64_t> counts, const ByteIds& byte_ids,
                                int64_t wanted) {
  PairCounts pairs(words, counts, byte_ids);
  std::vector<Merge> merges;
  while (std::ssize(merges) < wanted) {
    const std::optional<Pair> best = pairs.pop_most_frequent();
    if (!best) break;
    const auto id = static_cast<int32_t>(byte_ids.size() + merges.size());
    merges.push_back({static_cast<int32_t>(*best >> 32), static_cast<int32_t>(*best), id});
    pairs.apply(merges.back());
  }
  return merges;
}

}  // namespace lathe::bpe
