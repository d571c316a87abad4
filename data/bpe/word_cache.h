#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "data/bpe/pre_tokenizer.h"
#include "data/bpe/word_index.h"
#include "runtime/base/function_ref.h"

namespace lathe::bpe {

// Remembers the ids of recent words, since text repeats them. For one thread and one tokenizer; holds under 16 MB.
class WordCache {
 public:
  using EncodeWord = FunctionRef<void(std::string_view word, std::vector<int32_t>& ids)>;

  // Appends the words' ids, calling `encode_word` for those that it does not know.
  void encode(Words words, EncodeWord encode_word, std::vector<int32_t>& ids);

 private:
  using Key = std::array<uint64_t, 2>;  // up to 15 bytes, padded with zeros, and then their number

  struct alignas(32) ShortWord {
    Key key{};
    std::array<int32_t, 3> ids{};
    int32_t count = 0;
  };

  static constexpr int kShortWordBits = 15;

  std::span<const int32_t> find_or_encode(std::string_view word, EncodeWord encode_word);

  // First level: direct-mapped, so a new word evicts the one with the same hash.
  std::vector<ShortWord> short_words_ = std::vector<ShortWord>(1 << kShortWordBits);
  // Second level: emptied when full. Word i has ids_[starts_[i]] up to ids_[starts_[i + 1]].
  WordIndex words_;
  std::vector<int32_t> ids_;
  std::vector<uint32_t> starts_{0};
};

}  // namespace lathe::bpe
