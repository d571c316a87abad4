// From one long sequence of tokens to batches.
//
// Sample i is tokens [i T, (i + 1) T], inclusive: T inputs, and the same shifted by one as targets. A run reads an
// endless list of samples: each epoch holds every sample once, in an order set by the seed and the epoch alone. A
// batch is the next B entries of that list, so how it is later split into micro-batches or ranks changes nothing.
//
// A mixture interleaves one such list for each source. The first source takes its share of the positions, evenly
// spaced; the second takes its share of those that remain; and so on. Nothing is drawn at random, so any range of the
// list holds the sources in proportion, and a position alone determines its sample.
#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <vector>

#include "data/token_source.h"

namespace lathe {

inline int64_t sample_count(int64_t tokens, int64_t seq_len) { return (tokens - 1) / seq_len; }

struct MixtureSource {
  static constexpr int kShareBits = 62;

  int64_t first_sample = 0;
  int64_t samples = 1;
  uint64_t seed = 0;
  uint64_t share = 0;   // of the positions that the sources before it leave, in units of 2^-kShareBits
  int64_t earlier = 0;  // samples of this source that the run read before position 0, in an earlier mixture
};

// MixtureSource::share for each of these positive weights.
std::vector<uint64_t> shares_of_the_rest(const std::vector<double>& weights);

struct SampleOrder {
  int64_t seq_len = 1;
  int64_t samples = 1;  // per epoch
  bool shuffle = false;
  uint64_t seed = 0;
  std::vector<MixtureSource> mixture{};  // if any, `samples` is their sum

  // Positions and epochs count from 0. A mixture is in the epoch of the source that has been repeated most.
  int64_t epoch_at(int64_t position) const;
  int64_t sample_at(int64_t position) const;
  // How many of the first `positions` fall to each source of the mixture.
  std::vector<int64_t> counts_before(int64_t positions) const;
};

struct Batch {
  int64_t rows = 0;
  int64_t seq_len = 0;
  std::vector<int32_t> inputs;   // [rows, seq_len]
  std::vector<int32_t> targets;  // [rows, seq_len]
};

// The samples at positions [position, position + rows).
Batch read_batch(TokenSource& source, const SampleOrder& order, int64_t position, int64_t rows);

// Rows [first, first + count) of a batch.
struct RowRange {
  int64_t first = 0;
  int64_t count = 0;
};

// Those rows, one range after another, of the batch that starts at `position`.
Batch read_rows(TokenSource& source, const SampleOrder& order, int64_t position, const std::vector<RowRange>& ranges);

// A batch of `size` rows, and those of them that one rank reads.
struct BatchShare {
  int64_t size = 0;
  std::vector<RowRange> rows;
};

// Returns consecutive batches, reading each on another thread while the one before it is in use.
class Loader {
 public:
  // The source must outlive the loader.
  Loader(TokenSource& source, const SampleOrder& order, int64_t position, int64_t batch_size)
      : Loader(source, order, position, batch_size, {{0, batch_size}}) {}
  // Reads only one rank's share of each batch.
  Loader(TokenSource& source, const SampleOrder& order, int64_t position, int64_t batch_size,
         std::vector<RowRange> share);
  // For batches of changing size. `share_at` describes the batch that starts at a position.
  Loader(TokenSource& source, const SampleOrder& order, int64_t position, std::function<BatchShare(int64_t)> share_at);

  // Throws what reading this batch threw.
  Batch next();

 private:
  void prefetch();

  TokenSource& source_;
  SampleOrder order_;
  int64_t position_;
  std::function<BatchShare(int64_t)> share_at_;
  std::future<Batch> upcoming_;
};

}  // namespace lathe
