#include "apps/train/stop.h"

#include <fmt/core.h>

#include <algorithm>

#include "apps/train/signals.h"

namespace lathe {

bool StopVote::is_signalled() {
  const char* mine = stop_signal();
  const std::vector<std::string> signals = world_.all_gather(mine != nullptr ? mine : "");
  const auto first = std::ranges::find_if_not(signals, &std::string::empty);
  if (first == signals.end()) return false;
  cause_ = *first;
  if (std::ranges::count(signals, "") > 0) cause_ += fmt::format(" to rank {}", first - signals.begin());
  return true;
}

bool StopVote::is_out_of_time() {
  if (!max_minutes_ || std::ranges::max(world_.all_gather(clock_.seconds())) < 60 * *max_minutes_) return false;
  cause_ = "train.max_minutes";
  return true;
}

}  // namespace lathe
