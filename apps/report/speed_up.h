// Token speed-up as "Fantastic Pretraining Optimizers and Where to Find Them" (arXiv:2509.02046) defines it:
//
//   fit L(D) = a D^-b + c, with c >= 0, to the baseline's final losses at several budgets D
//   speed-up = (the D at which that curve reaches the other optimizer's loss) / (the tokens which that one used)
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lathe {

struct BudgetLoss {
  double tokens = 0;
  double loss = 0;
};

// D counts in units of `least_tokens`.
struct ScalingLaw {
  double a = 0;
  double b = 0;
  double c = 0;
  double least_tokens = 0;  // the range that was fitted
  double most_tokens = 0;

  double loss_at(double tokens) const;
  // Infinite for a loss that it never reaches, and NaN if the curve does not fall.
  double tokens_for(double loss) const;
};

// A value, or the reason why the data does not support one.
template <class Value>
struct Estimate {
  std::optional<Value> value{};
  std::string refusal{};
};

// Least squares in the loss, over points with distinct budgets.
Estimate<ScalingLaw> fit_scaling_law(std::vector<BudgetLoss> points);

// The same for ascending budgets, however badly it fits.
ScalingLaw closest_scaling_law(const std::vector<BudgetLoss>& points);

// Refuses to go far beyond the budgets that were fitted. `whose` names the curve's arm in a refusal.
Estimate<double> tokens_needed(const ScalingLaw& law, double loss, const std::string& whose);

Estimate<double> token_speed_up(const ScalingLaw& baseline, const BudgetLoss& other);

}  // namespace lathe
