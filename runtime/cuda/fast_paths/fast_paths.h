// A fast path is a faster alternative to a plain kernel. Before its first use it must pass a self-test: it and the
// plain path each compute a sample, the results must agree, and the fast path must repeat its bits. If it fails, a
// warning says so and the plain path is used.
//
// A self-test covers one variant, such as a head size, and depends on nothing that ran before. So ranks with the same
// card, libraries and environment reach the same verdict, whatever work they own.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/base/function_ref.h"

namespace lathe::cuda {

// self_tests.cpp has a sample for each path, and says what the numbers in its variants mean.
enum class FastPath : uint8_t {
  flash_attention,
  cudnn_attention,
  grouped_products,
  cutlass_products,
  bias_epilogue,
  gelu_epilogue,
  gelu_gradient_epilogue,
  fp8_products,
  tf32,
  symmetric_panels,
  one_pass_norm_gradient,
  concurrent_qr,
  batched_eigenvectors,
};

using Variant = std::vector<int64_t>;

// Whether to take the fast path, for work that suits it. The first call for a variant waits for its self-test.
bool may_use(FastPath path, const Variant& variant = {});
// The same, but does not count the path as taken. It is for a caller that may still decide against it.
bool passes_self_test(FastPath path, const Variant& variant);
// Whether the user turned the path off, or this toolkit lacks it. This runs no self-test.
bool is_turned_off(FastPath path);

// The names of the paths that may_use has allowed so far, outside self-tests.
std::vector<std::string> fast_paths_taken();
// Does the work with the paths of these names turned off.
void without_fast_paths(const std::vector<std::string>& names, FunctionRef<void()> work);

// Call this when a library refuses one call, and then take the plain path. It warns once for each path.
void report_refusal(FastPath path, const std::string& reason);

// Forgets all verdicts, and reads which paths LATHE_DISABLE_FAST_PATHS names. Opening the GPU does this.
// Throws InputError for a name that no path has.
void reset_fast_paths();

enum class Verdict : uint8_t {
  passed,
  off,      // the user turned it off, or this toolkit lacks it
  refused,  // a library is missing, declined or failed
  wrong,
};

struct FastPathReport {
  std::string name;
  Verdict verdict;
  std::string detail;
};

// Runs the self-tests of every path's usual variants on the open GPU, and returns each path's worst verdict.
std::vector<FastPathReport> check_fast_paths();

}  // namespace lathe::cuda
