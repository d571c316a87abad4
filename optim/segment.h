// Tables that let one kernel walk many parameters. The optimizer has four words for a part of a parameter:
//
//   unit      one matrix or vector: a parameter, or one expert's in a stack
//   segment   the part of a unit that this rank owns
//   group     the elements that a rule sums over: a row, a head or the whole unit
//   chunk     kChunk consecutive elements of a segment or of a group; the last one may be shorter
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "optim/modifiers/weight_update.h"
#include "optim/state/codec.h"
#include "runtime/base/integer.h"
#include "runtime/param_store.h"
#include "runtime/random.h"
#include "runtime/registry.h"

namespace lathe {

inline constexpr int64_t kChunk = 4096;  // a multiple of kQuantBlock

// A parameter shard that is not frozen. It is whole units, or a part of one.
struct TrainedShard : Shard {
  const ParamInfo* info;
  UpdateSettings update;

  int64_t segment_size() const { return std::min(size(), info->unit_size()); }
  int64_t segments() const { return size() / segment_size(); }
  int64_t begin() const { return first % info->unit_size(); }  // within the unit
};

struct Segment {
  float* master;      // null without fp32 weights
  BFloat16* rounded;  // null without bf16 weights
  float* grad;
  int64_t size;
  UpdateSettings update;
  float cols;

  // Random numbers are keyed by these, so they do not depend on the sharding.
  int param;
  uint64_t name_hash;
  int64_t unit;
  int64_t unit_size;
  int64_t begin;  // within the unit

  int64_t whole_group_size;
  int64_t group_size;  // smaller if other ranks own the rest of the group

  // Running totals over the table's earlier segments.
  int64_t first_element;
  int64_t first_quant_block;
  int64_t first_chunk;
  int64_t first_group;
  int64_t first_group_chunk;

  LATHE_HOST_DEVICE int64_t chunks_per_group() const { return ceil_div(group_size, kChunk); }
  // Element i's index within its parameter.
  LATHE_HOST_DEVICE int64_t logical(int64_t i) const { return unit * unit_size + begin + i; }

  LATHE_HOST_DEVICE float weight(int64_t i) const { return master != nullptr ? master[i] : to_float(rounded[i]); }
  // With a master copy nothing is lost by rounding to nearest. Without one, small updates must survive on average.
  LATHE_HOST_DEVICE BFloat16 round_weight(float value, int64_t i, RandomStream noise) const {
    return master != nullptr ? to_bf16(value) : round_stochastically(value, noise.cheap_bits(logical(i)));
  }
};

// Elements [begin, begin + count) of a segment.
struct Chunk {
  const Segment* segment;
  int64_t begin;
  int count;
};

// A table as kernels see it. Updates walk the chunks of the segments, and sums walk the chunks of the groups.
struct Segments {
  const Segment* table;
  int64_t count;
  int64_t chunks;
  int64_t groups;
  int64_t group_chunks;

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

  LATHE_HOST_DEVICE Chunk chunk(int64_t index) const {
    const Segment& segment = find<&Segment::first_chunk>(index);
    const int64_t begin = (index - segment.first_chunk) * kChunk;
    return {&segment, begin, at_most_a_chunk(segment.size - begin)};
  }

  LATHE_HOST_DEVICE Chunk group_chunk(int64_t index) const {
    const Segment& segment = find<&Segment::first_group_chunk>(index);
    const int64_t group = (index - segment.first_group_chunk) / segment.chunks_per_group();
    const int64_t within = (index - segment.first_group_chunk) % segment.chunks_per_group() * kChunk;
    return {&segment, group * segment.group_size + within, at_most_a_chunk(segment.group_size - within)};
  }

  LATHE_HOST_DEVICE static int at_most_a_chunk(int64_t size) { return static_cast<int>(size < kChunk ? size : kChunk); }
};

class SegmentTable {
 public:
  // The segments of all shards, in order. Without `group_size`, each unit is one group.
  SegmentTable(Device& device, const std::vector<TrainedShard>& shards,
               const std::function<int64_t(const ParamInfo&)>& group_size = {});

  // Segments [first, first + count) of another table.
  SegmentTable(const SegmentTable& whole, int64_t first, int64_t count);

  Device& device() const { return memory_.device(); }
  const Segments& on_device() const { return segments_; }
  const std::vector<Segment>& on_host() const { return host_; }

 private:
  void upload(Device& device);

  std::vector<Segment> host_;
  Tensor memory_;
  Segments segments_{};
};

}  // namespace lathe
