#include "data/bpe/regex.h"

#include "data/bpe/characters.h"
#include "runtime/require.h"

#ifdef LATHE_WITH_PCRE2

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

namespace lathe::bpe {
namespace {

std::string describe(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

// PCRE2's \s takes in U+180E, which Unicode and the `tokenizers` library do not count as a space.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string result;
  while (!pattern.empty()) {
    const std::string_view item = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
    pattern.remove_prefix(item.size());
  }
  return result;
}

void split_utf8(const pcre2_code* code, std::string_view text, FunctionRef<void(const char*)> end_word) {
  thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  size_t done = 0;
  const auto cut = [&](size_t at) {
    if (at > done) end_word(text.data() + at);
    done = at;
  };
  for (size_t from = 0; from < text.size();) {
    const int status = pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0)
      reject("the tokenizer's Split pattern fails on this text ({}); shorten its lines", describe(status));
    const size_t first = pcre2_get_ovector_pointer(match.get())[0];
    const size_t last = pcre2_get_ovector_pointer(match.get())[1];
    cut(first);
    cut(last);
    from = last;
    if (first == last && last < text.size()) from += character_at(&text[last], text.data() + text.size()).bytes;
  }
  cut(text.size());
}

}  // namespace

Regex::Regex(const std::string& pattern) {
  const std::string source = with_unicode_spaces(pattern);
  int error = 0;
  size_t offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) reject("the Split pattern '{}' is not valid: {}", pattern, describe(error));
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // without it, matching is only slower
}

// PCRE2 gets the stretches of valid UTF-8, and each byte between them is a word.
void Regex::split(std::string_view text, FunctionRef<void(const char*)> end_word) const {
  const auto* code = static_cast<const pcre2_code*>(code_.get());
  const char* begin = text.data();
  const char* end = begin + text.size();
  for (const char* at = begin; at < end;) {
    const Character next = character_at(at, end);
    if (next.code == kNotUtf8) {
      split_utf8(code, {begin, at}, end_word);
      begin = at + 1;
      end_word(begin);
    }
    at += next.bytes;
  }
  split_utf8(code, {begin, end}, end_word);
}

}  // namespace lathe::bpe

#else

namespace lathe::bpe {

Regex::Regex(const std::string& /*pattern*/) {
  reject("its Split pattern needs PCRE2, which this build lacks; install libpcre2-dev and build again");
}

void Regex::split(std::string_view /*text*/, FunctionRef<void(const char*)> /*end_word*/) const {}

}  // namespace lathe::bpe

#endif
