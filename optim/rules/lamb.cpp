// LAMB (You et al.), as in optax: Adam's direction, rescaled so that each unit moves by lr times its own norm.
//
//   d = adam(g) + wd p
//   trust = clamp(||p|| / ||d||, trust_min, trust_max), or 1 if either norm is 0
//   p = p - lr trust d
#include "optim/rules/adam.h"

namespace lathe {
namespace {

struct Lamb : AdamMoments {
  float trust_min = 0;
  float trust_max = INFINITY;

  Lamb() : AdamMoments{.beta2 = 0.999, .eps = 1e-6f} {}

  void read_keys(Section& keys) {
    AdamMoments::read_keys(keys);
    keys.read("trust_min", trust_min, kNonNegative);
    keys.read("trust_max", trust_max, {0, kInfinity, false, true});
    if (trust_min > trust_max) keys.reject("trust_min", "is above trust_max; lower it");
  }

  LATHE_HOST_DEVICE float direction(const Element& e, float& m, float& v) const {
    return adam(e.g, m, v) + e.weight_decay * e.p;
  }

  LATHE_HOST_DEVICE Terms measure(const Element& e, float m, float v) const {
    const float d = direction(e, m, v);
    return {e.p * e.p, d * d};
  }

  LATHE_HOST_DEVICE float finish(const Group& unit) const {
    if (unit.sums.first == 0 || unit.sums.second == 0) return 1;
    return clamped(static_cast<float>(sqrt(unit.sums.first / unit.sums.second)), trust_min, trust_max);
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& m, float& v) const {
    return e.step(direction(e, m, v), Decay::none, e.factor);
  }

  static constexpr const char* kMetric = "trust_ratio";
  double metric(const Group& unit) const { return finish(unit); }
};

}  // namespace

RuleInfo lamb_rule() {
  return {.name = "lamb",
          .summary = "Adam with a trust ratio per tensor",
          .make = make_rule<ElementRule<Lamb>>,
          .lr = 1e-3,
          .weight_decay = 0.01,
          .traits = {.decays_in_direction = true}};
}

}  // namespace lathe
