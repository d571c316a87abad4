// Like simd_loop, but sums the results.
#pragma once

#include <cstdint>

#include "runtime/host/simd_loop.h"

namespace lathe {
namespace detail {

// Term i goes to lane i mod 32, and the lanes are folded in halves: the same order on every instruction set.
template <class Pair, class Term>
Pair sum_in_lanes(int64_t count, const Term& term) {
  constexpr int kLanes = 32;
  float first[kLanes] = {};
  float second[kLanes] = {};
  const auto add = [&](int64_t start, int64_t lanes) {
#pragma omp simd
    for (int64_t lane = 0; lane < lanes; ++lane) {
      first[lane] += term(start + lane).first;
      second[lane] += term(start + lane).second;
    }
  };
  for (int64_t start = 0; start + kLanes <= count; start += kLanes) add(start, kLanes);
  add(count - count % kLanes, count % kLanes);
  for (int half = kLanes / 2; half > 0; half /= 2) {
#pragma omp simd
    for (int lane = 0; lane < half; ++lane) {
      first[lane] += first[lane + half];
      second[lane] += second[lane + half];
    }
  }
  return {first[0], second[0]};
}

template <class Pair, class Term>
[[gnu::flatten]] Pair baseline_sum(int64_t count, const Term term) {
  return sum_in_lanes<Pair>(count, term);
}

#ifdef __x86_64__
template <class Pair, class Term>
[[gnu::flatten, gnu::target("avx2")]] Pair avx2_sum(int64_t count, const Term term) {
  return sum_in_lanes<Pair>(count, term);
}
#endif

}  // namespace detail

// Sums the floats `first` and `second` of term(i), a pure function, for i in [0, count).
template <class Pair, class Term>
Pair simd_sum(int64_t count, const Term& term) {
#ifdef __x86_64__
  if (detail::cpu_has_avx2()) return detail::avx2_sum<Pair>(count, term);
#endif
  return detail::baseline_sum<Pair>(count, term);
}

}  // namespace lathe
