#include "data/prepare/hold_out.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "runtime/random.h"

namespace lathe {
namespace {

constexpr int64_t kStartBytes = sizeof(int64_t);

// The document that holds a position below `tokens`.
TokenRange document_at(const InputFile& starts, int64_t tokens, int64_t position) {
  TokenRange document{0, tokens};
  for (int64_t low = 0, high = starts.size() / kStartBytes; low < high;) {
    const int64_t middle = std::midpoint(low, high);
    int64_t start = 0;
    starts.read(&start, middle * kStartBytes, kStartBytes);
    if (start <= position) {
      document.begin = start;
      low = middle + 1;
    } else {
      document.end = start;
      high = middle;
    }
  }
  return document;
}

// A range is as long as the mean document. If that gives fewer than 16 ranges, they are shortened, but to no
// fewer than 1024 tokens.
int64_t count_ranges(int64_t tokens, int64_t documents, int64_t share) {
  constexpr int64_t kFewest = 16;
  constexpr int64_t kMost = 16'384;
  constexpr int64_t kShortestRange = 1024;
  const int64_t length = std::clamp<int64_t>(tokens / documents, 1, std::max(share / kFewest, kShortestRange));
  return std::clamp<int64_t>((share + length / 2) / length, 1, kMost);
}

}  // namespace

void DocumentStarts::add(std::vector<int64_t> starts, int64_t offset) {
  for (int64_t& start : starts) start += offset;
  output_.write(starts.data(), std::ssize(starts) * kStartBytes);
  size_ += std::ssize(starts);
}

std::vector<TokenRange> choose_held_out(const DocumentStarts& starts, int64_t tokens, double fraction,
                                        FunctionRef<int64_t(int64_t)> start_of_character) {
  const InputFile file(starts.path());
  const RandomStream random(0, Purpose::data_order);
  const int64_t share = std::max<int64_t>(1, std::llround(fraction * static_cast<double>(tokens)));
  const int64_t parts = count_ranges(tokens, starts.size(), share);
  std::vector<TokenRange> chosen;
  int64_t held = 0;
  for (int64_t part = 0; part < parts; ++part) {
    // If one range is too long or too short, the next ones make up for it.
    const int64_t low = std::max(tokens * part / parts, chosen.empty() ? 0 : chosen.back().end);
    const int64_t high = tokens * (part + 1) / parts;
    const int64_t owed = share * (part + 1) / parts - held;
    if (low >= high || 2 * owed < share / parts) continue;
    const int64_t wanted = std::min(owed, high - low);
    const int64_t slack = std::max(wanted / 2, share / 16);

    // Takes the document after a random position, or else the part's first, so that length does not bias the choice.
    const auto after = [&](int64_t position) { return position < 0 ? 0 : document_at(file, tokens, position).end; };
    const auto place_among = [&](int64_t count) { return low + static_cast<int64_t>(random.bits(part) % count); };
    const int64_t latest = high - (wanted + 1) / 2;
    int64_t begin = after(place_among(high - low));
    if (begin > latest) begin = after(low - 1);
    // A very long document often starts with a title page, so a random position within it is used instead.
    if (begin > latest || (after(begin) > high - wanted && after(begin) - begin > wanted + slack)) {
      begin = std::max(low, start_of_character(place_among(high - low - wanted + 1)));
    }

    const int64_t aim = std::min(begin + wanted, tokens);
    const TokenRange last = document_at(file, tokens, aim - 1);
    int64_t end = last.begin > begin && aim - last.begin < last.end - aim ? last.begin : last.end;
    if (std::abs(end - aim) > slack || held + end - begin == tokens) {
      for (end = aim; end < tokens && start_of_character(end) != end;) ++end;
    }
    chosen.push_back({begin, end});
    held += end - begin;
  }
  return chosen;
}

}  // namespace lathe
