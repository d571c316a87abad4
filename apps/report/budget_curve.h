// One arm's final losses over its budgets at one size, read backwards: what would it take to reach a loss? A loss in
// the middle of a longer run is no substitute, since it lacks the cooldown.
#pragma once

#include <vector>

#include "apps/report/comparison.h"

namespace lathe {

// The tokens that an entry with a loss has trained on, and that loss.
BudgetLoss result_of(const Entry& entry);

class BudgetCurve {
 public:
  // The entries have losses, and ascend by budget.
  explicit BudgetCurve(std::vector<const Entry*> entries);

  const Estimate<ScalingLaw>& law() const { return law_; }

  // By the law, which must exist: the tokens for the loss of `other`, over those that it used.
  Measure speed_up_of(const Entry& other) const;
  // The same in time, given that.
  Measure time_speed_up_of(const Entry& other) const;

  // By the law or, without one, between the two budgets around that loss.
  Measure tokens_to_reach(double loss) const;
  Measure seconds_for(const Measure& tokens) const;

 private:
  // Budgets may differ in batch size, so times come from the one nearest to these tokens.
  const Entry& nearest(double tokens) const;
  Measure interpolate(double loss) const;

  std::vector<const Entry*> entries_;
  Estimate<ScalingLaw> law_;
  std::vector<ScalingLaw> drawn_laws_;
};

}  // namespace lathe
