#include "optim/element/host_pass.h"

#include <algorithm>

#include "runtime/host/parallel.h"

namespace lathe::host {
namespace {

constexpr int kTile = 1024;  // a multiple of kQuantBlock, small enough that the buffers stay in the L1 cache

// Calls body(begin, count) for the parts of [0, total) that lie between multiples of `period`, counted from `offset`.
template <class Body>
void for_each_period(int64_t offset, int total, int64_t period, const Body& body) {
  for (int done = 0; done < total;) {
    const int count = static_cast<int>(std::min<int64_t>(total - done, period - (offset + done) % period));
    body(done, count);
    done += count;
  }
}

template <class Codec>
void decode_bytes(float* out, const SlotView& slot, const Chunk& chunk) {
  const uint8_t* codes = static_cast<const uint8_t*>(slot.data) + chunk.segment->first_element + chunk.begin;
  for_each_period(chunk.begin, chunk.count, kQuantBlock, [&](int at, int count) {
    const float scale = slot.scales[chunk.segment->first_quant_block + (chunk.begin + at) / kQuantBlock];
    simd_loop(count, [=](int64_t i) { out[at + i] = Codec::decode(codes[at + i], scale); });
  });
}

// The chunk starts on the boundary of a quantization block.
template <class Codec>
void encode_bytes(const SlotView& slot, const Chunk& chunk, const float* values, RandomStream noise) {
  float scales[kTile];
  for_each_period(0, chunk.count, kQuantBlock, [&](int at, int count) {
    int32_t largest = 0;  // magnitudes order as their bits do, and an integer maximum vectorises
#pragma omp simd reduction(max : largest)
    for (int i = 0; i < count; ++i)
      largest = std::max(largest, static_cast<int32_t>(bits_of(values[at + i]) & INT32_MAX));
    std::fill_n(scales + at, kQuantBlock, float_from_bits(largest));
    slot.scales[chunk.segment->first_quant_block + (chunk.begin + at) / kQuantBlock] = scales[at];
  });
  uint8_t* codes = static_cast<uint8_t*>(slot.data) + chunk.segment->first_element + chunk.begin;
  simd_loop(chunk.count, [=, scale = &scales[0], first = chunk.segment->logical(chunk.begin)](int64_t i) {
    codes[i] = Codec::encode(values[i], scale[i], noise.cheap_bits(first + i));
  });
}

float* widen(float* out, const BFloat16* in, int count) {
  simd_loop(count, [=](int64_t i) { out[i] = to_float(in[i]); });
  return out;
}

void store_as_bf16(BFloat16* out, const Chunk& chunk, const float* values, RandomStream noise) {
  simd_loop(chunk.count, [=, first = chunk.segment->logical(chunk.begin)](int64_t i) {
    out[i] = round_stochastically(values[i], noise.cheap_bits(first + i));
  });
}

// At most kTile elements of a chunk, as fp32.
class StagedTile {
 public:
  StagedTile(const ElementPass& pass, const Chunk& chunk, int slots) : pass_(pass), chunk_(chunk), slots_(slots) {
    const Segment& segment = *chunk.segment;
    tile_ = {chunk.count, pass.element_of(segment), pass.grad_scale, nullptr, segment.grad + chunk.begin, {}};
    tile_.weights = segment.master != nullptr
                        ? segment.master + chunk.begin
                        : widen(buffers_[kMaxElementSlots], segment.rounded + chunk.begin, chunk.count);
    for (int s = 0; s < slots; ++s) tile_.slots[s] = load(pass.slots[s], buffers_[s]);
  }

  const Tile& tile() const { return tile_; }

  // Elements [at, at + count) of the tile, which lie in one group.
  Tile part(int at, int count) const {
    Tile part = tile_;
    part.count = count;
    part.weights += at;
    part.grad += at;
    for (int s = 0; s < slots_; ++s) part.slots[s] += at;
    if (pass_.factors != nullptr) {
      part.shared.factor =
          pass_.factors[chunk_.segment->first_group + (chunk_.begin + at) / chunk_.segment->group_size];
    }
    return part;
  }

  void store() const {
    for (int s = 0; s < slots_; ++s) store(pass_.slots[s], tile_.slots[s]);
    const Segment& segment = *chunk_.segment;
    if (segment.rounded == nullptr) return;
    BFloat16* rounded = segment.rounded + chunk_.begin;
    if (segment.master == nullptr) {
      return store_as_bf16(rounded, chunk_, tile_.weights, pass_.weight_noise.fork(segment.name_hash));
    }
    simd_loop(chunk_.count, [rounded, weights = tile_.weights](int64_t i) { rounded[i] = to_bf16(weights[i]); });
  }

  // After store(), which may have rounded the weights.
  void add_to_average() const {
    const Segment& segment = *chunk_.segment;
    if (segment.master == nullptr) widen(tile_.weights, segment.rounded + chunk_.begin, chunk_.count);
    simd_loop(chunk_.count, [now = pass_.average, average = pass_.average.values + offset(),
                             p = tile_.weights](int64_t i) { average[i] = now.blend(average[i], p[i]); });
  }

 private:
  int64_t offset() const { return chunk_.segment->first_element + chunk_.begin; }

  float* load(const SlotView& slot, float* buffer) const {
    if (slot.encoding == Encoding::fp32) return static_cast<float*>(slot.data) + offset();
    if (slot.encoding == Encoding::bf16)
      return widen(buffer, static_cast<BFloat16*>(slot.data) + offset(), chunk_.count);
    (slot.encoding == Encoding::signed_byte ? decode_bytes<SignedByte> : decode_bytes<NonNegativeByte>)(buffer, slot,
                                                                                                        chunk_);
    return buffer;
  }

  void store(const SlotView& slot, const float* values) const {
    if (slot.encoding == Encoding::fp32) return;
    const RandomStream noise = slot.noise.fork(chunk_.segment->name_hash);
    if (slot.encoding == Encoding::bf16) {
      return store_as_bf16(static_cast<BFloat16*>(slot.data) + offset(), chunk_, values, noise);
    }
    (slot.encoding == Encoding::signed_byte ? encode_bytes<SignedByte> : encode_bytes<NonNegativeByte>)(slot, chunk_,
                                                                                                        values, noise);
  }

  const ElementPass& pass_;
  Chunk chunk_;
  int slots_;
  Tile tile_;
  alignas(64) float buffers_[kMaxElementSlots + 1][kTile];
};

// Calls body(index) for `count` chunks, on all threads.
void for_each_in_tasks(const Segments& segments, int64_t count, FunctionRef<void(int64_t)> body) {
  const int64_t elements = segments.chunks * kChunk;
  const int64_t tasks = ceil_div(elements, task_elements(elements));
  parallel_for(tasks, [&](int64_t task, int /*thread*/) {
    for (int64_t index = count * task / tasks; index < count * (task + 1) / tasks; ++index) body(index);
  });
}

}  // namespace

void measure_tiles(const ElementPass& pass, int slots, FunctionRef<Terms(const Tile&)> body) {
  for_each_in_tasks(pass.segments, pass.segments.group_chunks, [&](int64_t index) {
    const Chunk chunk = pass.segments.group_chunk(index);
    Terms sums{0, 0};
    for_each_period(0, chunk.count, kTile, [&](int at, int count) {
      const Terms terms = body(StagedTile(pass, {chunk.segment, chunk.begin + at, count}, slots).part(0, count));
      sums = {sums.first + terms.first, sums.second + terms.second};
    });
    pass.chunk_sums[index] = sums;
  });
}

void apply_tiles(const ElementPass& pass, int slots, FunctionRef<void(const Tile&)> body) {
  for_each_in_tasks(pass.segments, pass.segments.chunks, [&](int64_t index) {
    const Chunk chunk = pass.segments.chunk(index);
    const Segment& segment = *chunk.segment;
    for_each_period(0, chunk.count, kTile, [&](int at, int count) {
      const int64_t begin = chunk.begin + at;
      const StagedTile staged(pass, {&segment, begin, count}, slots);
      float before[kTile];
      if (pass.record_change) std::copy_n(staged.tile().weights, count, before);
      for_each_period(begin, count, segment.group_size, [&](int from, int size) { body(staged.part(from, size)); });
      for (int i = 0; pass.record_change && i < count; ++i)
        segment.grad[begin + i] = staged.tile().weights[i] - before[i];
      staged.store();
      if (pass.average.values != nullptr) staged.add_to_average();
    });
  });
}

}  // namespace lathe::host
