#include "data/loader.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "data/permutation.h"

namespace lathe {
namespace {

// How many of the first `positions` offered to a source it takes: positions x share, rounded.
int64_t taken(const MixtureSource& source, int64_t positions) {
  constexpr __uint128_t kHalf = __uint128_t{1} << (MixtureSource::kShareBits - 1);
  return static_cast<int64_t>((static_cast<__uint128_t>(positions) * source.share + kHalf) >>
                              MixtureSource::kShareBits);
}

int64_t sample_in_epochs(int64_t position, int64_t samples, bool shuffle, uint64_t seed) {
  if (!shuffle) return position % samples;
  const RandomStream key = RandomStream(seed, Purpose::data_order).fork(position / samples);
  return Permutation(samples, key)(position % samples);
}

}  // namespace

std::vector<uint64_t> shares_of_the_rest(const std::vector<double>& weights) {
  std::vector<uint64_t> shares(weights.size());
  double rest = 0;
  for (size_t i = weights.size(); i-- > 0;) {
    rest += weights[i];
    shares[i] = static_cast<uint64_t>(std::ldexp(weights[i] / rest, MixtureSource::kShareBits));
  }
  return shares;
}

std::vector<int64_t> SampleOrder::counts_before(int64_t positions) const {
  std::vector<int64_t> counts;
  counts.reserve(mixture.size());
  for (const MixtureSource& source : mixture) positions -= counts.emplace_back(taken(source, positions));
  return counts;
}

int64_t SampleOrder::epoch_at(int64_t position) const {
  if (mixture.empty()) return position / samples;
  const std::vector<int64_t> counts = counts_before(position + 1);
  int64_t epoch = 0;
  for (size_t i = 0; i < counts.size(); ++i)
    epoch = std::max(epoch, (mixture[i].earlier + counts[i] - 1) / mixture[i].samples);
  return epoch;
}

int64_t SampleOrder::sample_at(int64_t position) const {
  for (const MixtureSource& source : mixture) {
    const int64_t before = taken(source, position);
    if (taken(source, position + 1) > before) {
      return source.first_sample + sample_in_epochs(source.earlier + before, source.samples, shuffle, source.seed);
    }
    position -= before;
  }
  return sample_in_epochs(position, samples, shuffle, seed);  // not reached in a mixture, whose last share is 1
}

Batch read_batch(TokenSource& source, const SampleOrder& order, int64_t position, int64_t rows) {
  return read_rows(source, order, position, {{0, rows}});
}

Batch read_rows(TokenSource& source, const SampleOrder& order, int64_t position, const std::vector<RowRange>& ranges) {
  Batch batch{0, order.seq_len, {}, {}};
  for (const RowRange& range : ranges) batch.rows += range.count;
  batch.inputs.reserve(batch.rows * order.seq_len);
  batch.targets.reserve(batch.rows * order.seq_len);
  std::vector<int32_t> sample(order.seq_len + 1);
  for (const RowRange& range : ranges) {
    for (int64_t row = range.first; row < range.first + range.count; ++row) {
      source.read(order.sample_at(position + row) * order.seq_len, sample);
      batch.inputs.insert(batch.inputs.end(), sample.begin(), sample.end() - 1);
      batch.targets.insert(batch.targets.end(), sample.begin() + 1, sample.end());
    }
  }
  return batch;
}

Loader::Loader(TokenSource& source, const SampleOrder& order, int64_t position, int64_t batch_size,
               std::vector<RowRange> share)
    : Loader(source, order, position,
             [each = BatchShare{batch_size, std::move(share)}](int64_t /*position*/) { return each; }) {}

Loader::Loader(TokenSource& source, const SampleOrder& order, int64_t position,
               std::function<BatchShare(int64_t)> share_at)
    : source_(source), order_(order), position_(position), share_at_(std::move(share_at)) {
  prefetch();
}

Batch Loader::next() {
  Batch batch = upcoming_.get();
  prefetch();
  return batch;
}

void Loader::prefetch() {
  const BatchShare share = share_at_(position_);
  upcoming_ = std::async(std::launch::async, read_rows, std::ref(source_), order_, position_, share.rows);
  position_ += share.size;
}

}  // namespace lathe
