// Vectorises a scalar loop body for the processor found at run time. It uses function attributes and not Highway, which
// needs each kernel's file to include itself and so cannot take a user's functor. With -ffp-contract=off every
// instruction set gives the same bits.
#pragma once

#include <cstdint>

namespace lathe {
namespace detail {

template <class Body>
[[gnu::flatten]] void baseline_loop(int64_t count, const Body body) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) body(i);
}

#ifdef __x86_64__
bool cpu_has_avx2();

template <class Body>
[[gnu::flatten, gnu::target("avx2")]] void avx2_loop(int64_t count, const Body body) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) body(i);
}
#endif

}  // namespace detail

// Calls body(i) for i in [0, count), on this thread. Iterations must be independent. Capture by value: the copy is
// what lets the compiler keep the captures in registers.
template <class Body>
void simd_loop(int64_t count, const Body& body) {
#ifdef __x86_64__
  if (detail::cpu_has_avx2()) return detail::avx2_loop(count, body);
#endif
  detail::baseline_loop(count, body);
}

}  // namespace lathe
