#include "data/bpe/regex.h"

#include "data/bpe/characters.h"
#include "runtime/base/require.h"

#ifdef LATHE_WITH_ONIGURUMA

#include <oniguruma.h>

#include <algorithm>
#include <climits>

#include "data/bpe/unicode_ranges.h"

namespace lathe::bpe {
namespace {

// The `tokenizers` library brings Oniguruma 6.9.10, with Unicode 16.
constexpr bool kKnowsNewCharacters = ONIGURUMA_VERSION_INT >= 60910;

const OnigUChar* bytes_of(std::string_view text) { return reinterpret_cast<const OnigUChar*>(text.data()); }

std::string describe(int error, OnigErrorInfo* details = nullptr) {
  OnigUChar message[ONIG_MAX_ERROR_MESSAGE_LEN] = {};
  onig_error_code_to_str(message, error, details);
  return reinterpret_cast<const char*>(message);
}

// Empty for a character that Oniguruma knows.
std::string_view stand_in_for(char32_t code) {
  if (kKnowsNewCharacters || code < kNewCharacters[0].first) return {};
  const auto* range = std::ranges::lower_bound(kNewCharacters, code, {}, &NewCharacters::last);
  return range != std::end(kNewCharacters) && range->first <= code ? range->stand_in : "";
}

void split_utf8(OnigRegex regex, std::string_view text, FunctionRef<void(size_t)> end_word) {
  const auto release = [](OnigRegion* region) { onig_region_free(region, 1); };
  thread_local const std::unique_ptr<OnigRegion, decltype(release)> match(onig_region_new(), release);
  if (text.size() > INT_MAX) reject("the tokenizer's Split pattern cannot run on over 2 GB; divide the document");
  const OnigUChar* begin = bytes_of(text);
  const OnigUChar* end = begin + text.size();
  size_t done = 0;
  const auto cut = [&](size_t at) {
    if (at > done) end_word(at);
    done = at;
  };
  for (size_t from = 0; from < text.size();) {
    const int status = onig_search(regex, begin, end, begin + from, end, match.get(), ONIG_OPTION_NONE);
    if (status == ONIG_MISMATCH) break;
    if (status < 0) {
      reject("the tokenizer's Split pattern fails on this text ({}); shorten its lines", describe(status));
    }
    const size_t first = std::max<size_t>(match->beg[0], done);  // \K in a look-behind reaches back
    const size_t last = match->end[0];
    cut(first);
    cut(last);
    from = last;
    if (first == last && last < text.size()) from += character_at(&text[last], text.data() + text.size()).bytes;
  }
  cut(text.size());
}

}  // namespace

Regex::Regex(const std::string& pattern) {
  if (ONIGURUMA_VERSION_INT < 60909 && pattern.find("punct:]") != std::string::npos) {
    reject(
        "its Split pattern has [:punct:], which takes in symbols only from Oniguruma 6.9.9 on; write \\p{{P}}\\p{{S}} "
        "in its place");
  }
  static OnigEncoding utf8 = ONIG_ENCODING_UTF8;
  static const int initialized = onig_initialize(&utf8, 1);
  if (initialized != ONIG_NORMAL) throw std::runtime_error("Oniguruma cannot start: " + describe(initialized));
  OnigRegex regex = nullptr;
  OnigErrorInfo details{};
  const int status = onig_new(&regex, bytes_of(pattern), bytes_of(pattern) + pattern.size(), ONIG_OPTION_NONE, utf8,
                              ONIG_SYNTAX_ONIGURUMA, &details);
  if (status != ONIG_NORMAL) reject("the Split pattern '{}' is not valid: {}", pattern, describe(status, &details));
  code_ = std::shared_ptr<OnigRegexType>(regex, onig_free);
}

// Oniguruma gets the ranges of valid UTF-8, and each byte between them is a word.
void Regex::split(std::string_view text, FunctionRef<void(const char*)> end_word) const {
  std::string copy;  // made at the first character that needs a stand-in
  size_t begin = 0;
  const auto split_up_to = [&](size_t end) {
    split_utf8(static_cast<OnigRegex>(code_.get()), (copy.empty() ? text : copy).substr(begin, end - begin),
               [&](size_t at) { end_word(text.data() + begin + at); });
  };
  for (size_t at = 0; at < text.size();) {
    const Character next = character_at(&text[at], text.data() + text.size());
    if (next.code == kNotUtf8) {
      split_up_to(at);
      begin = at + 1;
      end_word(text.data() + begin);
    } else if (const std::string_view stand_in = stand_in_for(next.code); !stand_in.empty()) {
      if (copy.empty()) copy = text;
      stand_in.copy(&copy[at], next.bytes);
    }
    at += next.bytes;
  }
  split_up_to(text.size());
}

}  // namespace lathe::bpe

#else

namespace lathe::bpe {

Regex::Regex(const std::string& /*pattern*/) {
  reject("its Split pattern needs Oniguruma, which this build lacks; install libonig-dev and build again");
}

void Regex::split(std::string_view /*text*/, FunctionRef<void(const char*)> /*end_word*/) const {}

}  // namespace lathe::bpe

#endif
