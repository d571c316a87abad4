// Tables that let one kernel walk many parameters. A segment is one unit (a vector, a matrix or one expert's
// matrix), or the part of it that this rank owns.
#pragma once

#include <cstdint>
#include <vector>

#include "optim/state/codec.h"
#include "optim/state/rule_state.h"
#include "runtime/base/integer.h"

namespace lathe {

// Work is cut, and partial sums are taken, in runs of this many elements. A multiple of kQuantBlock.
inline constexpr int64_t kChunk = 4096;

struct Segment {
  float* master;      // null without fp32 weights
  BFloat16* rounded;  // null without bf16 weights
  float* grad;
  int64_t size;
  float lr;
  float weight_decay;
  float cols;

  // Identity, which keys random numbers so that they do not depend on any layout.
  int param;
  uint64_t name_hash;
  int64_t unit;
  int64_t unit_size;
  int64_t begin;  // within the unit

  // A *group* is a run of elements that the rule sums over: a row, a head or the whole unit. It is summed in *spans*
  // of at most kChunk elements.
  int64_t granule;     // a whole group's elements
  int64_t group_size;  // those that lie in this segment

  // Running totals over the table's earlier segments.
  int64_t first_element;
  int64_t first_quant_block;
  int64_t first_chunk;
  int64_t first_group;
  int64_t first_span;

  LATHE_HOST_DEVICE int64_t spans_per_group() const { return ceil_div(group_size, kChunk); }
  // Element i's index within its parameter.
  LATHE_HOST_DEVICE int64_t logical(int64_t i) const { return unit * unit_size + begin + i; }

  LATHE_HOST_DEVICE float weight(int64_t i) const { return master != nullptr ? master[i] : to_float(rounded[i]); }
  // With a master copy nothing is lost by rounding to nearest. Without one, small updates must survive on average.
  LATHE_HOST_DEVICE BFloat16 round_weight(float value, int64_t i, RandomStream noise) const {
    return master != nullptr ? to_bf16(value) : round_stochastically(value, noise.cheap_bits(logical(i)));
  }
};

// Elements [begin, begin + count) of a segment.
struct Run {
  const Segment* segment;
  int64_t begin;
  int count;
};

// A table as kernels see it.
struct Segments {
  const Segment* table;
  int64_t count;
  int64_t chunks;
  int64_t groups;
  int64_t spans;

  // The segment that holds the index-th of whatever `first` counts.
  template <int64_t Segment::* first>
  LATHE_HOST_DEVICE const Segment& find(int64_t index) const {
    int64_t low = 0;
    for (int64_t high = count; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      (table[middle].*first <= index ? low : high) = middle;
    }
    return table[low];
  }

  LATHE_HOST_DEVICE Run chunk(int64_t index) const {
    const Segment& segment = find<&Segment::first_chunk>(index);
    const int64_t begin = (index - segment.first_chunk) * kChunk;
    return {&segment, begin, at_most_a_chunk(segment.size - begin)};
  }

  LATHE_HOST_DEVICE Run span(int64_t index) const {
    const Segment& segment = find<&Segment::first_span>(index);
    const int64_t group = (index - segment.first_span) / segment.spans_per_group();
    const int64_t within = (index - segment.first_span) % segment.spans_per_group() * kChunk;
    return {&segment, group * segment.group_size + within, at_most_a_chunk(segment.group_size - within)};
  }

  LATHE_HOST_DEVICE static int at_most_a_chunk(int64_t size) { return static_cast<int>(size < kChunk ? size : kChunk); }
};

class SegmentTable {
 public:
  // A segment for each unit of each piece, in order. `granule` defaults to the unit.
  SegmentTable(Device& device, const std::vector<Piece>& pieces,
               const std::function<int64_t(const ParamInfo&)>& granule = {});

  Device& device() const { return memory_.device(); }
  const Segments& on_device() const { return segments_; }
  const std::vector<Segment>& on_host() const { return host_; }

 private:
  std::vector<Segment> host_;
  Tensor memory_;
  Segments segments_{};
};

}  // namespace lathe
