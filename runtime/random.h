// Counter-based random numbers. A value is a pure function of (seed, purpose, step, name, index), so neither
// threads, sharding nor a resume can change it, and there is no generator state to save.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "runtime/portable.h"

namespace lathe {

// These values are part of what a seed means: append, never renumber.
enum class Purpose : uint8_t {
  initialization = 1,
  data_order = 2,
  sampling = 3,
  rounding = 4,
  probe = 5,
  synthetic_data = 6,
  checking = 7,
  labels = 8,
};

// SplitMix64's output function: a bijection in which every input bit affects every output bit.
LATHE_HOST_DEVICE constexpr uint64_t mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

// A stable 64-bit identity for a name (FNV-1a).
constexpr uint64_t hash_name(std::string_view name) {
  uint64_t hash = 0xcbf29ce484222325ULL;
  for (const char c : name) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3ULL;
  return hash;
}

class RandomStream {
 public:
  RandomStream() = default;
  LATHE_HOST_DEVICE RandomStream(uint64_t seed, Purpose purpose)
      : RandomStream(RandomStream(mix64(seed)).fork(static_cast<uint64_t>(purpose))) {}

  // An independent stream for a step, an epoch or a hash_name().
  LATHE_HOST_DEVICE RandomStream fork(uint64_t label) const { return RandomStream(mix64(~bits(label))); }

  LATHE_HOST_DEVICE uint64_t bits(uint64_t index) const { return mix64(key_ + (index + 1) * 0x9e3779b97f4a7c15ULL); }

  // 32 bits from 32-bit multiplies alone, which every vector unit has: for rounding noise, drawn per element.
  LATHE_HOST_DEVICE uint32_t cheap_bits(uint64_t index) const {
    uint32_t x = static_cast<uint32_t>(index) + static_cast<uint32_t>(key_);
    x = (x ^ (x >> 16)) * 0x85ebca6bU;
    x ^= static_cast<uint32_t>(key_ >> 32) + static_cast<uint32_t>(index >> 32);
    x = (x ^ (x >> 13)) * 0xc2b2ae35U;
    x = (x ^ (x >> 16)) * 0x85ebca6bU;
    return x ^ (x >> 15);
  }

  // In [0, 1).
  LATHE_HOST_DEVICE float uniform(uint64_t index) const { return static_cast<float>(bits(index) >> 40) * 0x1p-24f; }

  // Standard normal, by Box-Muller on two 24-bit fields of one draw.
  LATHE_HOST_DEVICE float normal(uint64_t index) const {
    const uint64_t draw = bits(index);
    const float radius = static_cast<float>((draw >> 40) + 1) * 0x1p-24f;  // (0, 1]
    const float turn = static_cast<float>(draw & 0xffffffU) * 0x1p-24f;
    return sqrtf(-2 * logf(radius)) * cosf(6.28318530718f * turn);
  }

 private:
  LATHE_HOST_DEVICE explicit RandomStream(uint64_t key) : key_(key) {}

  uint64_t key_ = 0;
};

}  // namespace lathe
