// Small helpers for messages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lathe {

// "1.5 GB", in powers of ten.
std::string format_bytes(int64_t bytes);

// "124.4M", "853.1K", "12".
std::string format_count(int64_t count);

// "a, b or c" for conjunction "or".
std::string join_words(const std::vector<std::string>& words, std::string_view conjunction);

// "1, 2, 3 or 6": the values that would divide n, for "does not divide" errors.
std::string list_divisors(int64_t n);

// The candidate that `word` is most likely a misspelling of, or "" if none is close.
std::string nearest_word(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace lathe
