// The run whose diagnostics bench/diagnostics_reference.py has computed with NumPy.
#pragma once

#include <cmath>

#include "runtime/io/file.h"
#include "tests/apps/workspace.h"
#include "tests/support/paths.h"

namespace lathe {

inline std::string diagnostics_case_file(const char* name) {
  return source_dir() / "tests/data_files/diagnostics" / name;
}

// The command's arguments.
inline Words diagnostics_case() {
  return {"train", diagnostics_case_file("run.yaml"), "data.train=" + diagnostics_case_file("train.txt"), "out=run",
          "--restart"};
}

// Both logs have the same keys, and each value is within 1 part in 10,000.
inline void expect_same_diagnostics(const std::string& log, const std::string& expected_log) {
  const std::vector<Record> got = parse_json_lines(log);
  const std::vector<Record> expected = parse_json_lines(expected_log);
  ASSERT_FALSE(expected.empty());
  ASSERT_EQ(got.size(), expected.size());
  for (size_t i = 0; i < got.size(); ++i) {
    ASSERT_EQ(got[i].numbers.size(), expected[i].numbers.size());
    for (const auto& [key, value] : expected[i].numbers) EXPECT_NEAR(got[i][key], value, 1e-4 * std::abs(value)) << key;
  }
}

inline void expect_numpys_diagnostics(const std::string& log) {
  expect_same_diagnostics(log, read_file(diagnostics_case_file("expected.jsonl"), 1 << 20));
}

}  // namespace lathe
