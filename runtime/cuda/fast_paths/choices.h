// Autotuning: finds the fastest of several ways to compute a large matmul on this card. The ways are timed once, and
// the winner is recorded. They round differently, so a run needs that record to repeat its bits.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/function_ref.h"

namespace lathe::cuda {

struct Choice {
  std::string work;  // describes all that the times depend on, except the card and the library
  double flops = 0;
  std::vector<std::string> ways;
  std::vector<double> seconds{};  // of each way; 0 for one that did not run
  int chosen = 0;
};

struct ChoiceSettings {
  // The folder of the run's own choices. It is read first, and receives every choice that the run uses. Ranks that
  // share it make the same choices.
  std::optional<std::filesystem::path> run{};
  // The same folder of the run that this one branches from. It is only read.
  std::optional<std::filesystem::path> parent{};
  // Whether a choice that neither folder has may come from the user's cache, or else from timing.
  bool may_time = false;
};

// Forgets the choices so far. Until this is called, the first way is always taken.
void set_choice_settings(ChoiceSettings settings);

// The choices that were used since the last set_choice_settings().
std::vector<Choice> choices_in_use();

// If this is false, the first way is taken.
bool is_worth_timing(double flops);

// Returns the index of the way to take. If none is recorded, this times run(way) and waits for the GPU. `run` must be
// safe to repeat, and returns false if the way does not support the work.
int fastest_way(const Choice& question, FunctionRef<bool(int way)> run);

// Turns timing off while it exists, so the first way is taken. It is for work whose shapes do not repeat.
class Untimed {
 public:
  Untimed() { ++depth; }
  ~Untimed() { --depth; }
  Untimed(const Untimed&) = delete;
  Untimed& operator=(const Untimed&) = delete;

  static inline int depth = 0;
};

}  // namespace lathe::cuda
