// Running a check under each choice that the CPU back end otherwise makes for itself.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <functional>
#include <vector>

#include "runtime/cpu/processor.h"
#include "runtime/host/parallel.h"
#include "tests/support/compare.h"

namespace lathe::cpu {

// Runs the check on each instruction set that this processor has.
inline void on_every_target(const std::function<void()>& check) {
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } const restore;
  for (const int64_t target : simd_targets()) {
    hwy::SetSupportedTargetsForTest(target);
    SCOPED_TRACE(instruction_set());
    check();
  }
}

inline void expect_same_bits_on_any_threads(const std::function<std::vector<float>()>& compute) {
  struct Restore {
    int threads = thread_count();
    ~Restore() { set_thread_count(threads); }
  } const restore;
  set_thread_count(1);
  const std::vector<float> expected = compute();
  for (const int threads : {2, 5, 64}) {
    set_thread_count(threads);
    EXPECT_TRUE(same_bits(compute(), expected)) << threads << " threads";
  }
}

}  // namespace lathe::cpu
