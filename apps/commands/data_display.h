// What the data commands show.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "apps/terminal.h"
#include "data/prepare/progress.h"
#include "data/shards/manifest.h"
#include "runtime/base/text.h"

namespace lathe {

// A bar on a terminal, and a line every ten seconds elsewhere. While it lives, Ctrl-C makes its callback throw.
class ProgressBar {
 public:
  // `format` writes an amount with its unit.
  explicit ProgressBar(std::string (*format)(int64_t) = format_bytes);
  ~ProgressBar() { erase(); }

  DataProgress callback();

 private:
  using Clock = std::chrono::steady_clock;

  void show(const std::string& activity, int64_t done, std::optional<int64_t> total);
  void erase();

  std::string (*format_)(int64_t);
  std::mutex drawing_;  // a warning may come from any thread
  std::string activity_;
  int64_t done_at_start_ = 0;
  Clock::time_point started_;
  Clock::time_point shown_ = Clock::now();
  bool is_drawn_ = false;
  ScopedWarningHandler warnings_;
};

// The sizes and the tokenizer, a line each.
std::string describe_data_set(const DataManifest& manifest);
// Prints those, and the overrides with which `lathe train` reads it.
void print_with_usage(const DataManifest& manifest);

}  // namespace lathe
