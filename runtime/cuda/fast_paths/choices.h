// Which of several ways to compute a large product is the fastest on this card. Each is timed once, and the winner is
// written down. The ways round differently, so the record is what lets a run repeat its bits.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/function_ref.h"

namespace lathe::cuda {

struct Choice {
  std::string work;  // all that the times depend on, but for the card and the library
  double flops = 0;
  std::vector<std::string> ways;
  std::vector<double> seconds{};  // of each way; 0 for one that did not run
  int chosen = 0;
};

struct ChoiceSettings {
  // A run's own record. It is asked first, and gets every choice that the run uses. Ranks that share it agree.
  std::optional<std::filesystem::path> run{};
  // That of the run which it branches from, which is only read.
  std::optional<std::filesystem::path> parent{};
  // Whether to go on to the user's cache, and then to the clock.
  bool may_time = false;
};

// Forgets the choices so far. Until this is called, the first way is always taken.
void set_choice_settings(ChoiceSettings settings);

// Those that have been used since.
std::vector<Choice> choices_in_use();

// Smaller work takes the first way.
bool is_worth_timing(double flops);

// The number of the way to take. If that is not on record, it times run(way), which returns false if the way declines,
// and which must bear being repeated. That waits for the GPU.
int fastest_way(const Choice& question, FunctionRef<bool(int way)> run);

// While one exists the first way is taken, for work whose shapes do not come again.
class Untimed {
 public:
  Untimed() { ++depth; }
  ~Untimed() { --depth; }
  Untimed(const Untimed&) = delete;
  Untimed& operator=(const Untimed&) = delete;

  static inline int depth = 0;
};

}  // namespace lathe::cuda
