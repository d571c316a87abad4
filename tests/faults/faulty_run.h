#pragma once

#include <cstdint>
#include <string>

#include "tests/ranks/cluster.h"

namespace lathe {

// Whether LATHE_LONG_TESTS is set.
bool wants_long_tests();

// What goes wrong in run/, and where: see shim.cpp.
struct Fault {
  std::string kind;
  std::string at = "*";
  int64_t skip = 0;
  int64_t delay_us = 0;
  int rank = 0;
};

// A Workspace whose tiny.yaml writes every kind of file, and gives the same bits on any ranks. Each test runs in one
// process and, where there is MPI, on several ranks.
class FaultyRun : public Cluster, public testing::WithParamInterface<int> {
 protected:
  void SetUp() override;

  int ranks() const { return GetParam(); }
  Launch on_all_ranks(const std::string& prelude = "") const;
  Launch under(const Fault& fault) const;
  Outcome train_with(const Fault& fault, const Words& arguments = {}) const;
  // The calls that the last fault hit.
  Words hits() const;

  // Puts run/ back to how a run that was stopped after that step left it.
  void reset_to_step(int64_t step) const;
  // Same weights, state and logs as a run of one process that nothing happened to.
  void expect_unbroken_result() const;
  void expect_to_recover() const;
};

inline auto alone_and_on(int ranks) { return testing::Values(1, ranks); }

}  // namespace lathe
