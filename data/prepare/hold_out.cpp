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
Stretch document_at(const InputFile& starts, int64_t tokens, int64_t position) {
  Stretch document{0, tokens};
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

// A stretch is as long as the mean document. Long ones give way to 16 pieces, but to none so short that it has no
// context.
int64_t count_stretches(int64_t tokens, int64_t documents, int64_t share) {
  constexpr int64_t kFewest = 16;
  constexpr int64_t kMost = 16'384;
  constexpr int64_t kShortestPiece = 1024;
  const int64_t length = std::clamp<int64_t>(tokens / documents, 1, std::max(share / kFewest, kShortestPiece));
  return std::clamp<int64_t>((share + length / 2) / length, 1, kMost);
}

}  // namespace

void DocumentStarts::add(std::vector<int64_t> starts, int64_t offset) {
  for (int64_t& start : starts) start += offset;
  output_.write(starts.data(), std::ssize(starts) * kStartBytes);
  size_ += std::ssize(starts);
}

std::vector<Stretch> choose_held_out(const DocumentStarts& starts, int64_t tokens, double fraction,
                                     FunctionRef<int64_t(int64_t)> start_of_character) {
  const InputFile file(starts.path());
  const RandomStream random(0, Purpose::data_order);
  const int64_t share = std::max<int64_t>(1, std::llround(fraction * static_cast<double>(tokens)));
  const int64_t parts = count_stretches(tokens, starts.size(), share);
  std::vector<Stretch> stretches;
  int64_t held = 0;
  for (int64_t part = 0; part < parts; ++part) {
    // What one stretch takes too much or too little, the next ones make up for.
    const int64_t low = std::max(tokens * part / parts, stretches.empty() ? 0 : stretches.back().end);
    const int64_t high = tokens * (part + 1) / parts;
    const int64_t owed = share * (part + 1) / parts - held;
    if (low >= high || 2 * owed < share / parts) continue;
    const int64_t wanted = std::min(owed, high - low);
    const int64_t slack = std::max(wanted / 2, share / 16);

    // The document after a random place, or else the part's first, so that each has its chance whatever its length.
    const auto after = [&](int64_t position) { return position < 0 ? 0 : document_at(file, tokens, position).end; };
    const auto place_among = [&](int64_t count) { return low + static_cast<int64_t>(random.bits(part) % count); };
    const int64_t latest = high - (wanted + 1) / 2;
    int64_t begin = after(place_among(high - low));
    if (begin > latest) begin = after(low - 1);
    // The start of a text that fills the rest of its part is a title page more often than a sample.
    if (begin > latest || (after(begin) > high - wanted && after(begin) - begin > wanted + slack)) {
      begin = std::max(low, start_of_character(place_among(high - low - wanted + 1)));
    }

    const int64_t aim = std::min(begin + wanted, tokens);
    const Stretch last = document_at(file, tokens, aim - 1);
    int64_t end = last.begin > begin && aim - last.begin < last.end - aim ? last.begin : last.end;
    if (std::abs(end - aim) > slack || held + end - begin == tokens) {
      for (end = aim; end < tokens && start_of_character(end) != end;) ++end;
    }
    stretches.push_back({begin, end});
    held += end - begin;
  }
  return stretches;
}

}  // namespace lathe
