#include "optim/transfer.h"

#include <algorithm>
#include <cmath>

#include "optim/config.h"
#include "optim/rule.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

using Length = TransferTraits::Length;

// Its input is the width, or grows with it.
bool is_hidden_matrix(const ParamInfo& param) {
  return param.is_matrix() && param.role != Role::embedding && param.role != Role::head;
}

TransferTraits traits_of(const RuleConfig& rule, const ParamInfo& param) {
  const auto* transfers = dynamic_cast<const Transfers*>(rule.rule.get());
  if (transfers == nullptr) {
    reject(
        "{}.name = {} has no known factors that carry its settings to another width or depth; use a rule such as "
        "adamw, or remove model.base_dim and model.base_layers and tune at this size",
        rule.path, rule.name);
  }
  const TransferTraits traits = transfers->transfer_traits();
  if (traits.sums_over_all && param.growth.depth != 1) {
    reject(
        "model.base_layers gives the blocks an eps of their own, so {} cannot sum over all its parameters at once; "
        "remove that key, or the one in `{}` that asks for the sum, such as clip_scope",
        rule.name, rule.path);
  }
  return traits;
}

// sqrt(rows / cols) / scale, over the same at the base shape. A router's rows are its experts, which do not grow.
double spectral_factor(Length length, const ParamInfo& param) {
  const double aspect = static_cast<double>(param.rows()) / static_cast<double>(param.cols());
  const double base_aspect = param.role == Role::router ? aspect * param.growth.width : aspect;
  const double keller = std::sqrt(std::min(1.0, aspect) / std::min(1.0, base_aspect));
  if (length == Length::match_adamw) return keller / std::sqrt(param.growth.width);
  return length == Length::keller ? keller : 1;
}

}  // namespace

TransferFactors transfer_factors(const RuleConfig& rule, const ParamInfo& param) {
  if (param.growth == Growth{}) return {};
  TransferTraits traits = traits_of(rule, param);
  for (const RuleConfig& graft : rule.graft) {
    traits.scales_eps |= traits_of(graft, param).scales_eps;
    if (traits.length == Length::adam_like || param.growth.width == 1) continue;
    reject(
        "{} sets the RMS of {}'s steps, so their spectral norm depends on the gradient's rank, for which "
        "model.base_dim has no factor; use update_scale: match_adamw in place of the graft",
        graft.path, rule.name);
  }

  TransferFactors factors{.eps = traits.scales_eps ? eps_factor(param) : 1};
  if (is_hidden_matrix(param)) {
    factors.lr = traits.length == Length::adam_like ? 1 / param.growth.width : spectral_factor(traits.length, param);
  } else if (traits.length != Length::adam_like) {
    reject(
        "model.base_dim has factors for {} only on hidden matrices, and not on {}; add {} to optimizer.fallback_roles",
        rule.name, param.name, name_of(param.role));
  }
  return factors;
}

}  // namespace lathe
