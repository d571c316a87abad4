#include "data/bpe/pre_tokenizer.h"

#include <algorithm>
#include <array>

#include "data/bpe/patterns.h"

namespace lathe::bpe {
namespace {

using Kind = SplitStep::Kind;
using Take = FunctionRef<void(Words)>;

// Finding a batch of words first, and looking them up afterwards, lets the lookups' cache misses overlap.
template <class WordEnd>
void scan(std::string_view text, const WordEnd& word_end, Take take) {
  std::array<const char*, 256> ends;
  const char* end = text.data() + text.size();
  for (const char* at = text.data(); at < end;) {
    const char* begin = at;
    size_t count = 0;
    while (at < end && count < ends.size()) ends[count++] = at = word_end(at, end);
    take({begin, std::span(ends).first(count)});
  }
}

void take_one(std::string_view word, Take take) {
  const char* end = word.data() + word.size();
  take({&word.front(), {&end, 1}});
}

void apply(const SplitStep& step, std::string_view text, Take take) {
  switch (step.kind) {
    case Kind::gpt2:
      return scan(text, [](const char* at, const char* end) { return gpt2_word_end(at, end); }, take);
    case Kind::llama3:
    case Kind::qwen: {
      const int digits = step.kind == Kind::llama3 ? 3 : 1;
      return scan(text, [=](const char* at, const char* end) { return llama3_word_end(at, end, digits); }, take);
    }
    case Kind::each_digit:
    case Kind::whole_numbers: {
      const bool each = step.kind == Kind::each_digit;
      return scan(text, [=](const char* at, const char* end) { return digits_word_end(at, end, each); }, take);
    }
    case Kind::regex: {
      const char* begin = text.data();
      return step.regex->split(text, [&](const char* end) {
        take_one({begin, end}, take);
        begin = end;
      });
    }
    case Kind::prefix_space:
      return text.starts_with(' ') ? take_one(text, take) : take_one(std::string(1, ' ').append(text), take);
  }
}

void apply_all(std::span<const SplitStep> steps, std::string_view text, Take take) {
  if (steps.empty()) return take_one(text, take);
  if (steps.size() == 1) return apply(steps[0], text, take);
  apply(steps[0], text, [&](Words words) {
    for (const char* end : words.ends) {
      apply_all(steps.subspan(1), {words.begin, end}, take);
      words.begin = end;
    }
  });
}

}  // namespace

SplitStep SplitStep::for_pattern(const std::string& pattern) {
  if (pattern == kGpt2Pattern) return {Kind::gpt2};
  if (pattern == kLlama3Pattern) return {Kind::llama3};
  if (pattern == kQwenPattern) return {Kind::qwen};
  return {Kind::regex, Regex(pattern)};
}

void PreTokenizer::split(std::string_view text, Take take) const {
  if (!text.empty()) apply_all(steps, text, take);
}

size_t PreTokenizer::last_cut(std::string_view text,
                              FunctionRef<bool(const char* at, Character, Character)> allowed) const {
  // The first pattern decides. Nothing is known about where an arbitrary one ends its words.
  const auto pattern = std::ranges::find_if(steps, [](const SplitStep& step) {
    return step.kind == Kind::gpt2 || step.kind == Kind::llama3 || step.kind == Kind::qwen || step.kind == Kind::regex;
  });
  if (pattern == steps.end() || pattern->kind == Kind::regex || text.empty()) return 0;
  const bool adds_space = std::ranges::find(steps.begin(), pattern, Kind::prefix_space, &SplitStep::kind) != pattern;

  // Without this limit, asking again after each chunk of one huge word would take quadratic time.
  constexpr size_t kLookBack = 1 << 16;
  for (size_t cut = text.size() - 1; cut > 0 && text.size() - cut < kLookBack; --cut) {
    const char* at = text.data() + cut;
    const Character left = character_before(&text.front(), at);
    const Character right = character_at(at, text.data() + text.size());
    if (always_ends_word(left, right) && (!adds_space || *at == ' ') && allowed(at, left, right)) return cut;
  }
  return 0;
}

}  // namespace lathe::bpe
