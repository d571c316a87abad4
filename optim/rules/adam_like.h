// An element rule whose steps have the same RMS for gradients of any size, and so transfers as Adam does: transfer.h.
#pragma once

#include <map>
#include <mutex>

#include "optim/element_rule.h"
#include "optim/transfer.h"

namespace lathe::inline LATHE_FLAVOR {

template <class Math>
class AdamLikeRule : public ElementRule<Math>, public Transfers {
 public:
  TransferTraits transfer_traits() const override {
    TransferTraits traits{.scales_eps = kHasEps};
    if constexpr (requires { this->math.needs_total(); }) traits.sums_over_all = this->math.needs_total();
    return traits;
  }

  // Each eps has a copy of the rule.
  const Rule& part_for([[maybe_unused]] const ParamInfo& param) const override {
    if constexpr (kHasEps) {
      if (const double factor = eps_factor(param); factor != 1) {
        const std::lock_guard lock(mutex_);
        const auto [part, is_new] = parts_.try_emplace(factor, *this);
        if (is_new) part->second.math.eps *= static_cast<float>(factor);
        return part->second;
      }
    }
    return *this;
  }

 private:
  static constexpr bool kHasEps = requires(Math of) { of.eps; };

  mutable std::mutex mutex_;  // copies of a configuration share its rules
  mutable std::map<double, ElementRule<Math>> parts_;
};

}  // namespace lathe::inline LATHE_FLAVOR
