// Ways to compute something faster than the plain one, none of which is trusted untried. Before a fast path first
// runs, it and the plain path each compute a sample. Unless they agree, and the fast one repeats its bits, a warning
// says so and the plain one is used.
//
// A verdict is on one variant, such as a head size, and depends on nothing that ran before. So ranks with the same
// card, libraries and environment decide alike, whatever work they own.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/base/function_ref.h"

namespace lathe::cuda {

// fast_path_trials.cpp says what each is, and what the numbers of its variants mean.
enum class FastPath : uint8_t {
  flash_attention,
  cudnn_attention,
  grouped_products,
  cutlass_products,
  bias_epilogue,
  gelu_epilogue,
  gelu_gradient_epilogue,
  tf32,
  symmetric_panels,
  one_pass_norm_gradient,
  concurrent_qr,
  batched_eigenvectors,
};

using Variant = std::vector<int64_t>;

// Whether to take the fast path, for work that suits it. The first call for a variant waits for the GPU.
bool may_use(FastPath path, const Variant& variant = {});
// The same, for a caller that may still decide against it.
bool passes_trial(FastPath path, const Variant& variant);
// By the user's choice, or because it is not for this toolkit. This needs no trial.
bool is_turned_off(FastPath path);

// The names of those that may_use has allowed so far, outside trials.
std::vector<std::string> fast_paths_taken();
// Does the work with the paths of these names turned off.
void without_fast_paths(const std::vector<std::string>& names, FunctionRef<void()> work);

// For a library that declines one piece of work, which the caller then does the plain way. Warns once for each path.
void report_refusal(FastPath path, const std::string& reason);

// Forgets all verdicts, and reads which paths LATHE_DISABLE_FAST_PATHS names. Opening the GPU does this.
// Throws InputError for a name that no path has.
void reset_fast_paths();

enum class Verdict : uint8_t {
  passed,
  off,      // by the user's choice, or not for this toolkit
  refused,  // a library is missing, declined or failed
  wrong,
};

struct FastPathReport {
  std::string name;
  Verdict verdict;
  std::string detail;
};

// Tries the usual variants of every path on the open GPU, and gives the worst verdict of each.
std::vector<FastPathReport> check_fast_paths();

}  // namespace lathe::cuda
