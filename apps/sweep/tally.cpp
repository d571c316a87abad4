#include "apps/sweep/tally.h"

#include <fmt/core.h>

#include "model/cost.h"
#include "runtime/base/text.h"

namespace lathe {

double Tally::flops_of(const Arm& arm, int64_t tokens) {
  const auto [entry, is_new] = flops_per_token_.try_emplace(&arm);
  if (is_new) {
    const RunConfig config = arm.config_at(arm.space.start, arm.budgets.back());
    entry->second = training_flops_per_token(config.model, config.train.seq_len);
  }
  return entry->second * static_cast<double>(tokens);
}

void Tally::add(const Arm& arm, int64_t tokens, int64_t unshared_tokens, double seconds) {
  tokens_ += tokens;
  unshared_tokens_ += unshared_tokens;
  if (tokens == 0) return;
  for (Work* work : {&by_arm_[&arm], &all_}) {
    work->flops += flops_of(arm, tokens);
    work->seconds += seconds;
  }
}

std::optional<double> Tally::seconds_for(const Arm& arm, int64_t tokens) {
  if (by_arm_.empty()) return std::nullopt;
  const Work& measured = by_arm_.contains(&arm) ? by_arm_[&arm] : all_;
  return flops_of(arm, tokens) / measured.flops * measured.seconds;
}

std::string describe_tokens(int64_t tokens, int64_t unshared_tokens) {
  std::string text = format_count(tokens) + " tokens";
  if (tokens >= unshared_tokens) return text;
  const double saved = 1 - static_cast<double>(tokens) / static_cast<double>(unshared_tokens);
  return fmt::format("{}, {:.0f}% fewer than the {} of separate runs", text, 100 * saved,
                     format_count(unshared_tokens));
}

}  // namespace lathe
