// MARS-AdamW (Yuan et al.), the approximate form in AGI-Arena/MARS: AdamW on a variance-reduced, clipped gradient.
//
//   c = g + gamma beta1 / (1 - beta1) (g - g_prev)         g_prev = g
//   c = c min(1, max_norm / ||c||)                         per unit; or, as Levanter does, with the norm over all
//   p = p - lr (adam(c) + wd p)                            of the rule's parameters, plus 1e-6
#include "optim/rules/adam.h"
#include "optim/rules/adam_like.h"

namespace lathe {
namespace {

struct Mars : AdamMoments {
  enum class Scope : uint8_t { tensor, global };
  Scope clip_scope = Scope::tensor;
  double gamma = 0.025;
  double max_norm = 1;  // 0: no clipping
  float gain = 0;       // gamma beta1 / (1 - beta1)

  static constexpr std::array kSlots{kFirstMoment, kSecondMoment, ElementSlot{"g_prev", SlotKind::signed_values}};

  Mars() : AdamMoments{.beta1 = 0.95, .beta2 = 0.99} {}

  void read_keys(Section& keys) {
    AdamMoments::read_keys(keys);
    keys.read("gamma", gamma, kNonNegative);
    keys.read("max_norm", max_norm, kNonNegative);
    keys.read_enum("clip_scope", clip_scope, {"tensor", "global"});
    if (max_norm == 0 && clip_scope == Scope::global) {
      keys.reject("clip_scope", "has no effect when max_norm is 0; remove it or set max_norm");
    }
    gain = static_cast<float>(gamma * beta1.beta() / (1 - beta1.beta()));
  }

  bool needs_total() const { return clip_scope == Scope::global; }

  LATHE_HOST_DEVICE float corrected(float g, float g_prev) const { return g + gain * (g - g_prev); }

  LATHE_HOST_DEVICE Terms measure(const Element& e, float /*m*/, float /*v*/, float g_prev) const {
    const float c = corrected(e.g, g_prev);
    return {c * c};
  }

  LATHE_HOST_DEVICE float finish(const Group& unit) const {
    const double norm = clip_scope == Scope::global ? sqrt(unit.all.first) + 1e-6 : sqrt(unit.sums.first);
    return max_norm > 0 && norm > max_norm ? static_cast<float>(max_norm / norm) : 1;
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& m, float& v, float& g_prev) const {
    const float c = corrected(e.g, g_prev) * e.factor;
    g_prev = e.g;
    return e.step(adam(c, m, v));
  }

  static constexpr const char* kMetric = "clip_factor";
  double metric(const Group& unit) const { return finish(unit); }
};

}  // namespace

RuleInfo mars_rule() {
  return {.name = "mars",
          .summary = "AdamW on a variance-reduced gradient",
          .make = make_rule<AdamLikeRule<Mars>>,
          .lr = 3e-3,
          .fallback_roles = {Role::norm, Role::bias}};
}

}  // namespace lathe
