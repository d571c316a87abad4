// The element passes on a GPU. A thread holds four consecutive elements, so 16 lanes share a quantization block.
#pragma once

#include <cstddef>
#include <utility>

#include "optim/element/pass.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/vector.cuh"
#include "runtime/cuda/warp.cuh"

namespace lathe::cuda {

inline constexpr int kQuad = 4;

template <class T>
struct alignas(kQuad * sizeof(T)) Quad {
  T values[kQuad];
};

// A thread's place: `valid` elements, from 0 to 4, that start at element `at` of the segment.
struct QuadPlace {
  int64_t at;
  int valid;

  __device__ QuadPlace(const Chunk& chunk, int offset) : at(chunk.begin + offset), valid(chunk.count - offset) {
    valid = valid < 0 ? 0 : (valid > kQuad ? kQuad : valid);
  }

  // One wide access where size and alignment allow. Missing elements read as zero.
  template <class T>
  __device__ Quad<T> load(const T* array) const {
    if (valid == kQuad && is_aligned(array + at, sizeof(Quad<T>))) return *reinterpret_cast<const Quad<T>*>(array + at);
    Quad<T> quad{};
    LATHE_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i < valid) quad.values[i] = array[at + i];
    }
    return quad;
  }

  template <class T>
  __device__ Quad<float> load_floats(const T* array) const {
    const Quad<T> quad = load(array);
    return {{to_float(quad.values[0]), to_float(quad.values[1]), to_float(quad.values[2]), to_float(quad.values[3])}};
  }

  // Stores make(0), ..., make(3).
  template <class T, class Make>
  __device__ void store(T* array, const Make& make) const {
    const Quad<T> quad{{make(0), make(1), make(2), make(3)}};
    if (valid == kQuad && is_aligned(array + at, sizeof(Quad<T>))) return store_whole(array + at, quad);
    LATHE_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i < valid) array[at + i] = quad.values[i];
    }
  }
};

__device__ inline Quad<float> load_weights(const Segment& segment, const QuadPlace& place) {
  return segment.master != nullptr ? place.load(segment.master) : place.load_floats(segment.rounded);
}

__device__ inline Quad<float> load_slot(const SlotView& slot, const Segment& segment, const QuadPlace& place) {
  if (slot.encoding == Encoding::fp32) return place.load(static_cast<float*>(slot.data) + segment.first_element);
  if (slot.encoding == Encoding::bf16)
    return place.load_floats(static_cast<BFloat16*>(slot.data) + segment.first_element);
  const Quad<uint8_t> codes = place.load(static_cast<uint8_t*>(slot.data) + segment.first_element);
  Quad<float> quad{};
  LATHE_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    if (i >= place.valid) continue;
    const float scale = slot.scales[segment.first_quant_block + (place.at + i) / kQuantBlock];
    quad.values[i] = decode_byte(slot.encoding, codes.values[i], scale);
  }
  return quad;
}

// Every lane of the warp must call this. The shuffles keep the write of a scale after all reads of it.
__device__ inline void store_slot(const SlotView& slot, const Segment& segment, const QuadPlace& place,
                                  const Quad<float>& quad) {
  if (slot.encoding == Encoding::fp32) {
    return place.store(static_cast<float*>(slot.data) + segment.first_element, [&](int i) { return quad.values[i]; });
  }
  const RandomStream stream = slot.noise.fork(segment.name_hash);
  const auto noise = [&](int i) { return stream.cheap_bits(segment.logical(place.at + i)); };
  if (slot.encoding == Encoding::bf16) {
    return place.store(static_cast<BFloat16*>(slot.data) + segment.first_element,
                       [&](int i) { return round_stochastically(quad.values[i], noise(i)); });
  }
  float scale = 0;
  LATHE_UNROLL
  for (int i = 0; i < kQuad; ++i) scale = larger(scale, i < place.valid ? fabsf(quad.values[i]) : 0);
  scale = warp_max(scale, kQuantBlock / kQuad);
  if (place.valid > 0 && place.at % kQuantBlock == 0) {
    slot.scales[segment.first_quant_block + place.at / kQuantBlock] = scale;
  }
  place.store(static_cast<uint8_t*>(slot.data) + segment.first_element,
              [&](int i) { return encode_byte(slot.encoding, quad.values[i], scale, noise(i)); });
}

// Reads back the weights that this thread has stored, and perhaps rounded.
__device__ inline void add_to_average(const WeightAverage& average, const Segment& segment, const QuadPlace& place) {
  float* values = average.values + segment.first_element;
  const Quad<float> p = load_weights(segment, place);
  const Quad<float> before = place.load(values);
  place.store(values, [&](int i) { return average.blend(before.values[i], p.values[i]); });
}

// One warp sums one chunk of a group.
template <class Math, size_t... I>
__global__ void __launch_bounds__(kBlockThreads) measure_kernel(const Math math, const ElementPass pass) {
  if (grid_warp() >= pass.segments.group_chunks) return;
  const Chunk chunk = pass.segments.group_chunk(grid_warp());
  const Segment segment = *chunk.segment;
  Element element = pass.element_of(*chunk.segment);
  if (pass.factors != nullptr) element.factor = pass.factors[segment.first_group + chunk.begin / segment.group_size];
  Terms sums{0, 0};
  for (int offset = kQuad * lane_index(); offset < chunk.count; offset += kQuad * kWarpSize) {
    const QuadPlace place(chunk, offset);
    const Quad<float> p = load_weights(segment, place);
    const Quad<float> g = place.load(segment.grad);
    [[maybe_unused]] const Quad<float> slots[] = {load_slot(pass.slots[I], segment, place)..., {}};
    LATHE_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i >= place.valid) continue;
      element.p = p.values[i];
      element.g = g.values[i] * pass.grad_scale;
      const Terms terms = math.measure(element, slots[I].values[i]...);
      sums.first += terms.first;
      sums.second += terms.second;
    }
  }
  sums = {warp_sum(sums.first), warp_sum(sums.second)};
  if (lane_index() == 0) pass.chunk_sums[grid_warp()] = sums;
}

// One thread block updates one chunk.
template <class Math, size_t... I>
__global__ void __launch_bounds__(kBlockThreads) apply_kernel(const Math math, const ElementPass pass) {
  const Chunk chunk = pass.segments.chunk(blockIdx.x);
  const Segment segment = *chunk.segment;
  Element element = pass.element_of(*chunk.segment);
  // The bound is the same for a whole warp, whose lanes shuffle.
  for (int base = kQuad * kWarpSize * warp_index(); base < chunk.count; base += kQuad * kBlockThreads) {
    const QuadPlace place(chunk, base + kQuad * lane_index());
    const Quad<float> before = load_weights(segment, place);
    const Quad<float> g = place.load(segment.grad);
    [[maybe_unused]] Quad<float> slots[] = {load_slot(pass.slots[I], segment, place)..., {}};
    int64_t group = pass.factors != nullptr ? place.at / segment.group_size : 0;
    Quad<float> after{};
    LATHE_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i >= place.valid) continue;
      if (pass.factors != nullptr) {
        if (place.at + i == (group + 1) * segment.group_size) ++group;
        element.factor = pass.factors[segment.first_group + group];
      }
      element.p = before.values[i];
      element.g = g.values[i] * pass.grad_scale;
      after.values[i] = math.update(element, slots[I].values[i]...);
    }

    (store_slot(pass.slots[I], segment, place, slots[I]), ...);
    if (segment.master != nullptr) place.store(segment.master, [&](int i) { return after.values[i]; });
    if (segment.rounded != nullptr) {
      const RandomStream noise = pass.weight_noise.fork(segment.name_hash);
      place.store(segment.rounded, [&](int i) { return segment.round_weight(after.values[i], place.at + i, noise); });
    }
    if (pass.record_change) place.store(segment.grad, [&](int i) { return after.values[i] - before.values[i]; });
    if (pass.average.values != nullptr) add_to_average(pass.average, segment, place);
  }
}

template <class Math, size_t... I>
void measure(const Math& math, const ElementPass& pass, std::index_sequence<I...> /*slots*/) {
  launch("optimizer measure", measure_kernel<Math, I...>, grid_for(pass.segments.group_chunks, kBlockWarps),
         kBlockThreads, 0, math, pass);
}

template <class Math, size_t... I>
void apply(const Math& math, const ElementPass& pass, std::index_sequence<I...> /*slots*/) {
  launch("optimizer apply", apply_kernel<Math, I...>, grid_of(pass.segments.chunks), kBlockThreads, 0, math, pass);
}

}  // namespace lathe::cuda
