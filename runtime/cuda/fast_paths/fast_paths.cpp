#include "runtime/cuda/fast_paths/fast_paths.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "runtime/base/log.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/fast_paths/choices.h"
#include "runtime/cuda/fast_paths/self_tests.h"
#include "runtime/cuda/open.h"
#include "runtime/tape.h"

namespace lathe::cuda {
namespace {

constexpr const char* kSwitch = "LATHE_DISABLE_FAST_PATHS";

struct Outcome {
  Verdict verdict;
  std::string detail{};
};

struct PathState {
  SelfTest self_test;
  std::map<Variant, Outcome> outcomes{};
  std::optional<bool> forced{};  // during a self-test, what may_use answers
  bool was_asked = false;        // during a self-test
  bool was_taken = false;
  int64_t suspensions = 0;  // by without_fast_paths
  bool has_declined = false;
  std::set<std::string> announced{};  // the causes that a warning has named
};

std::map<FastPath, PathState>& paths() {
  static std::map<FastPath, PathState> all;
  return all;
}

bool is_in_self_test() {
  return std::ranges::any_of(paths(), [](const auto& entry) { return entry.second.forced.has_value(); });
}

using Results = std::vector<std::vector<float>>;

Results compute(PathState& path, const Variant& variant, bool fast) {
  path.forced = fast;
  path.was_asked = false;
  Results results;
  for (const Tensor& result : path.self_test.compute(open_gpu(), variant)) results.push_back(result.to_floats());
  if (!path.was_asked) throw std::logic_error("the self-test's sample does not use this path");
  return results;
}

// The larger of the relative error in the 2-norm, and a quarter of that in the maximum norm (for one wrong element).
double relative_error(const std::vector<float>& got, const std::vector<float>& expected) {
  double squared_error = 0;
  double squared_size = 0;
  double largest_error = 0;
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = std::abs(double{got[i]} - expected[i]);
    if (!std::isfinite(error)) return INFINITY;
    squared_error += error * error;
    squared_size += double{expected[i]} * expected[i];
    largest_error = std::max(largest_error, error);
    largest = std::max<double>(largest, std::abs(expected[i]));
  }
  return largest_error == 0 ? 0 : std::max(std::sqrt(squared_error / squared_size), largest_error / largest / 4);
}

Outcome compare_with_plain(PathState& path, const Variant& variant) {
  const PausedTape paused;
  const Results fast = compute(path, variant, true);
  const Results plain = compute(path, variant, false);
  double error = 0;
  for (size_t i = 0; i < plain.size(); ++i) error = std::max(error, relative_error(fast[i], plain[i]));
  if (error > path.self_test.tolerance) {
    return {Verdict::wrong, fmt::format("it differs from the plain path by {:.1e}, and the limit is {:.0e}", error,
                                        path.self_test.tolerance)};
  }
  const bool may_vary = path.self_test.may_vary != nullptr && path.self_test.may_vary(variant);
  if (!may_vary && compute(path, variant, true) != fast) return {Verdict::wrong, "its bits vary between calls"};
  return {Verdict::passed};
}

void announce(PathState& path, const std::string& what, const std::string& cause) {
  if (!path.announced.insert(cause).second) return;
  warn(fmt::format("GPU FAST PATH {} {}: {}. The plain path is used instead, which is slower. {}={} skips the attempt",
                   path.self_test.name, what, cause, kSwitch, path.self_test.name));
}

Outcome run_self_test(PathState& path, const Variant& variant) {
  const Untimed untimed;
  Outcome outcome{Verdict::refused};
  try {
    outcome = compare_with_plain(path, variant);
  } catch (const OutOfMemory& error) {  // not a verdict: it could differ between ranks or after a resume
    path.forced.reset();
    throw OutOfMemory(fmt::format("{}. That was in the self-test of a fast path, which {}={} skips", error.what(),
                                  kSwitch, path.self_test.name));
  } catch (const std::exception& error) {
    cudaGetLastError();  // clears the error, unless it is fatal to the GPU
    outcome.detail = error.what();
  }
  path.forced.reset();
  if (outcome.verdict != Verdict::passed) {
    announce(path, outcome.verdict == Verdict::wrong ? "IS WRONG" : "CANNOT RUN", outcome.detail);
  }
  return outcome;
}

const Outcome& outcome_of(PathState& path, const Variant& variant) {
  if (const auto known = path.outcomes.find(variant); known != path.outcomes.end()) return known->second;
  return path.outcomes.emplace(variant, run_self_test(path, variant)).first->second;
}

void turn_off(const std::string& name) {
  std::vector<std::string> names{"all"};
  for (auto& [id, path] : paths()) {
    names.emplace_back(path.self_test.name);
    if (name == "all" || name == path.self_test.name) path.self_test.obstacle = fmt::format("{} names it", kSwitch);
  }
  if (std::ranges::find(names, name) == names.end()) {
    reject("{}: there is no fast path '{}'; use {}, separated by commas", kSwitch, name, join_words(names, "or"));
  }
}

}  // namespace

bool is_turned_off(FastPath path) {
  return paths().at(path).suspensions > 0 || !paths().at(path).self_test.obstacle.empty();
}

bool passes_self_test(FastPath path, const Variant& variant) {
  PathState& state = paths().at(path);
  if (is_turned_off(path)) return false;
  if (!state.forced) return outcome_of(state, variant).verdict == Verdict::passed;
  state.was_asked = true;
  return *state.forced;
}

bool may_use(FastPath path, const Variant& variant) {
  const bool may = passes_self_test(path, variant);
  bool& was_taken = paths().at(path).was_taken;
  was_taken = was_taken || (may && !is_in_self_test());
  return may;
}

std::vector<std::string> fast_paths_taken() {
  std::vector<std::string> names;
  for (const auto& [id, path] : paths()) {
    if (path.was_taken) names.emplace_back(path.self_test.name);
  }
  return names;
}

void without_fast_paths(const std::vector<std::string>& names, FunctionRef<void()> work) {
  const auto suspend = [&](int change) {
    for (auto& [id, path] : paths()) path.suspensions += change * std::ranges::count(names, path.self_test.name);
  };
  suspend(1);
  try {
    work();
  } catch (...) {
    suspend(-1);
    throw;
  }
  suspend(-1);
}

void report_refusal(FastPath path, const std::string& reason) {
  PathState& state = paths().at(path);
  if (state.forced) throw std::runtime_error(reason);
  if (!std::exchange(state.has_declined, true)) announce(state, "CANNOT RUN FOR SOME SHAPES", reason);
}

void reset_fast_paths() {
  paths().clear();
  for (const SelfTest& self_test : self_tests()) paths().emplace(self_test.path, PathState{self_test});
  const char* setting = std::getenv(kSwitch);
  std::istringstream names(setting != nullptr ? setting : "");
  for (std::string name; std::getline(names >> std::ws, name, ',');) turn_off(name);
}

std::vector<FastPathReport> check_fast_paths() {
  std::vector<FastPathReport> reports;
  for (auto& [id, path] : paths()) {
    Outcome worst{Verdict::off, path.self_test.obstacle};
    if (worst.detail.empty()) {
      worst.verdict = Verdict::passed;
      for (const Variant& variant : path.self_test.usual_variants) {
        const Outcome& outcome = outcome_of(path, variant);
        if (outcome.verdict > worst.verdict) worst = outcome;
      }
    }
    reports.push_back({path.self_test.name, worst.verdict, worst.detail});
  }
  return reports;
}

}  // namespace lathe::cuda
