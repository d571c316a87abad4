#include "runtime/cuda/fast_paths/choices.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <utility>

#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/driver/libraries.h"
#include "runtime/cuda/driver/time_marks.h"
#include "runtime/cuda/fast_paths/choice_folder.h"
#include "runtime/cuda/fast_paths/thresholds.h"
#include "runtime/io/user_cache.h"

namespace lathe::cuda {
namespace {

namespace fs = std::filesystem;

constexpr size_t kRounds = 5;
// A later way must win by this factor, so that noise does not decide between equals.
constexpr double kMargin = 0.98;

ChoiceSettings settings;
std::map<std::string, Choice> known;  // by work

// Takes each way's median time. The ways take turns, so that a change in the card's clock speed affects all alike.
Choice timed(Choice choice, FunctionRef<bool(int)> run) {
  std::vector<int> supported;
  for (int way = 0; way < std::ssize(choice.ways); ++way) {
    if (run(way)) supported.push_back(way);  // this also loads its kernels, and makes the choices inside it
  }
  static auto* const clock = new TimeMarks;  // lives as long as the device
  clock->mark();
  for (size_t turn = 0; turn < kRounds * supported.size(); ++turn) {
    run(supported[turn % supported.size()]);
    clock->mark();
  }
  const std::vector<double> times = clock->take();

  choice.seconds.assign(choice.ways.size(), 0);
  for (size_t i = 0; i < supported.size(); ++i) {
    std::array<double, kRounds> rounds{};
    for (size_t round = 0, turn = i; round < kRounds; ++round, turn += supported.size()) {
      rounds[round] = times[turn + 1] - times[turn];
    }
    std::ranges::sort(rounds);
    choice.seconds[supported[i]] = rounds[kRounds / 2];
    if (i == 0 || rounds[kRounds / 2] < kMargin * choice.seconds[choice.chosen]) choice.chosen = supported[i];
  }
  return choice;
}

// A cache that cannot be read or written costs only the time to measure again.
Choice cached_or_timed(const Choice& question, const std::string& card, FunctionRef<bool(int)> run) {
  const auto ask_cache = [&](const auto& action) -> std::optional<Choice> {
    const std::optional<fs::path> cache = user_cache("kernel_choices");
    try {
      if (cache) return action(ChoiceFolder(*cache, card));
    } catch (const std::runtime_error&) {
      return std::nullopt;
    }
    return std::nullopt;
  };
  if (const auto cached = ask_cache([&](const ChoiceFolder& cache) { return cache.find(question); })) return *cached;
  const Choice measured = timed(question, run);
  return ask_cache([&](const ChoiceFolder& cache) { return cache.offer(measured); }).value_or(measured);
}

Choice decide(const Choice& question, FunctionRef<bool(int)> run) {
  const std::string card = fmt::format("{}, {} multiprocessors, cuBLASLt {}", properties().name,
                                       properties().multiProcessorCount, blas_lt_version());
  std::optional<Choice> choice;
  if (settings.run) choice = ChoiceFolder(*settings.run, card).find(question);
  if (choice) return *choice;
  if (settings.parent) choice = ChoiceFolder(*settings.parent, card).find(question);
  if (!choice && settings.may_time) choice = cached_or_timed(question, card, run);
  if (!choice) return question;
  return settings.run ? ChoiceFolder(*settings.run, card).offer(*choice) : *choice;
}

}  // namespace

void set_choice_settings(ChoiceSettings new_settings) {
  settings = std::move(new_settings);
  known.clear();
}

std::vector<Choice> choices_in_use() {
  std::vector<Choice> choices;
  for (const auto& [work, choice] : known) {
    if (!choice.seconds.empty()) choices.push_back(choice);
  }
  return choices;
}

bool is_worth_timing(double flops) {
  return (settings.run || settings.may_time) && Untimed::depth == 0 && flops >= least_flops_for_timing();
}

int fastest_way(const Choice& question, FunctionRef<bool(int)> run) {
  if (!is_worth_timing(question.flops) || question.ways.empty()) return 0;
  auto found = known.find(question.work);
  if (found == known.end()) found = known.emplace(question.work, decide(question, run)).first;
  return found->second.chosen;
}

}  // namespace lathe::cuda
