#include "runtime/base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace lathe {
namespace {

std::string with_unit(int64_t amount, const std::array<const char*, 5>& units) {
  if (amount < 1000) return fmt::format("{}{}", amount, units[0]);
  auto scaled = static_cast<double>(amount);
  size_t unit = 0;
  for (; scaled >= 999.95 && unit + 1 < units.size(); ++unit) scaled /= 1000;
  return fmt::format("{:.1f}{}", scaled, units[unit]);
}

// Insertions, deletions, substitutions and swaps of neighbours, ignoring case.
size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) == std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost[a.size()][b.size()];
}

// "wd" for "weight_decay".
std::string initials(std::string_view name) {
  std::string letters;
  for (size_t i = 0; i < name.size(); ++i) {
    if (i == 0 || name[i - 1] == '_') letters += name[i];
  }
  return letters;
}

}  // namespace

std::string format_bytes(int64_t bytes) { return with_unit(bytes, {" B", " kB", " MB", " GB", " TB"}); }

std::string format_count(int64_t count) { return with_unit(count, {"", "K", "M", "B", "T"}); }

std::string join_words(const std::vector<std::string>& words, std::string_view conjunction) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i > 0) text += i + 1 < words.size() ? ", " : fmt::format(" {} ", conjunction);
    text += words[i];
  }
  return text;
}

std::string list_divisors(int64_t n) {
  std::vector<int64_t> divisors;
  for (int64_t d = 1; d <= n / d; ++d) {
    if (n % d != 0) continue;
    divisors.push_back(d);
    if (d != n / d) divisors.push_back(n / d);
  }
  std::sort(divisors.begin(), divisors.end());
  std::vector<std::string> words(divisors.size());
  std::transform(divisors.begin(), divisors.end(), words.begin(), [](int64_t d) { return std::to_string(d); });
  return join_words(words, "or");
}

std::string nearest_word(std::string_view word, const std::vector<std::string>& candidates) {
  constexpr size_t kLongestWord = 64;
  if (word.empty() || word.size() > kLongestWord) return "";
  std::string best;
  size_t best_distance = kLongestWord;
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(word, candidate);
    const bool misspelt = distance <= std::max<size_t>(1, std::min(word.size(), candidate.size()) / 3);
    // A short name inside a much longer one, as "steps" in "gradient_accumulation_steps", means something else.
    const bool is_padded = word.find(candidate) != std::string::npos && word.size() <= 4 * candidate.size();
    const bool contained =
        std::min(word.size(), candidate.size()) >= 3 && (candidate.find(word) != std::string::npos || is_padded);
    const bool abbreviated = (word.size() > 1 && word == initials(candidate)) || initials(word) == candidate;
    if ((misspelt || contained || abbreviated) && distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

}  // namespace lathe
