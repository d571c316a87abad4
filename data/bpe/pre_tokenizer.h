// Splits text into words, which merges never cross.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/bpe/characters.h"
#include "data/bpe/regex.h"
#include "runtime/base/function_ref.h"

namespace lathe::bpe {

// Words that lie next to each other: each starts where the one before it ends. There is at least one.
struct Words {
  const char* begin;
  std::span<const char* const> ends;
};

struct SplitStep {
  enum class Kind { gpt2, llama3, qwen, regex, each_digit, whole_numbers, prefix_space };

  Kind kind;
  std::optional<Regex> regex{};

  static SplitStep for_pattern(const std::string& pattern);
};

// Each step splits further the words that the one before it made.
struct PreTokenizer {
  std::vector<SplitStep> steps;

  // Passes the words in order, a batch at a time.
  void split(std::string_view text, FunctionRef<void(Words)> take) const;

  // The last position near the end of `text` that ends a word whatever follows, and whose two neighbours `allowed`
  // accepts. 0 if there is none.
  size_t last_cut(std::string_view text, FunctionRef<bool(const char* at, Character, Character)> allowed) const;
};

}  // namespace lathe::bpe
