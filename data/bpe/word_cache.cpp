#include "data/bpe/word_cache.h"

#include <algorithm>
#include <cstring>

namespace lathe::bpe {
namespace {

constexpr size_t kMaxShortWord = 15;
constexpr size_t kMaxCachedWord = 256;
constexpr int64_t kMaxCachedBytes = 1'000'000;
constexpr int32_t kMaxCachedWords = 130'000;

// kMasks[n] keeps the first n of 16 bytes.
constexpr auto kMasks = [] {
  std::array<std::array<uint64_t, 2>, kMaxShortWord + 1> masks{};
  for (size_t n = 0; n < masks.size(); ++n) {
    for (size_t byte = 0; byte < n; ++byte) masks[n][byte / 8] |= uint64_t{0xff} << (byte % 8 * 8);
  }
  return masks;
}();

// Bytes up to `limit` may be read. One load of fixed size is much faster than a copy of variable size.
std::array<uint64_t, 2> key_of(std::string_view word, const char* limit) {
  uint64_t low, high;
  if (limit - word.data() >= 16) [[likely]] {
    std::memcpy(&low, word.data(), 8);
    std::memcpy(&high, word.data() + 8, 8);
  } else {
    uint64_t halves[2] = {};
    std::memcpy(halves, word.data(), word.size());
    low = halves[0];
    high = halves[1];
  }
  return {low & kMasks[word.size()][0], (high & kMasks[word.size()][1]) | uint64_t{word.size()} << 56};
}

}  // namespace

std::span<const int32_t> WordCache::find_or_encode(std::string_view word, EncodeWord encode_word) {
  int32_t index = words_.find(word);
  if (index == WordIndex::kAbsent) {
    if (words_.bytes() > kMaxCachedBytes || words_.size() > kMaxCachedWords) {
      words_ = {};
      ids_.clear();
      starts_ = {0};
    }
    encode_word(word, ids_);
    starts_.push_back(ids_.size());
    index = words_.insert(word);
  }
  return {ids_.data() + starts_[index], ids_.data() + starts_[index + 1]};
}

void WordCache::encode(Words words, EncodeWord encode_word, std::vector<int32_t>& ids) {
  // Ids are written through a pointer, with room for one a byte and for copying all of a ShortWord's.
  const char* limit = words.ends.back();
  const auto make_room = [&](const char* from, const char* to) {
    const size_t used = ids.size();
    ids.resize(used + (to - from) + 2);
    return ids.data() + used;
  };
  int32_t* out = make_room(words.begin, limit);
  for (const char* end : words.ends) {
    const std::string_view word(words.begin, end);
    words.begin = end;
    if (word.size() <= kMaxShortWord) [[likely]] {
      const Key key = key_of(word, limit);
      const uint64_t hash = (key[0] ^ key[1] * 0xc2b2ae3d27d4eb4f) * 0x9e3779b97f4a7c15;
      ShortWord& entry = short_words_[hash >> (64 - kShortWordBits)];
      if (entry.key[0] == key[0] && entry.key[1] == key[1]) [[likely]] {
        std::memcpy(out, entry.ids.data(), sizeof entry.ids);
        out += entry.count;
        continue;
      }
      const std::span<const int32_t> found = find_or_encode(word, encode_word);
      out = std::ranges::copy(found, out).out;
      if (found.size() > entry.ids.size()) continue;
      entry.key = key;
      entry.count = static_cast<int32_t>(found.size());
      std::ranges::copy(found, entry.ids.begin());
    } else if (word.size() <= kMaxCachedWord) {
      out = std::ranges::copy(find_or_encode(word, encode_word), out).out;
    } else {
      ids.resize(out - ids.data());
      encode_word(word, ids);
      out = make_room(end, limit);
    }
  }
  ids.resize(out - ids.data());
}

}  // namespace lathe::bpe
