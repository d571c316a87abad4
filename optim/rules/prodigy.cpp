// Prodigy (Mishchenko and Defazio), as in konstmish/prodigy: Adam that finds its own learning rate, from a growing
// lower bound d on the distance from the first weights p0 to a solution. SUM covers all of the rule's parameters.
//
//   a = d lr                              times sqrt(bc2) / bc1 with bias_correction
//   N = beta3 N + (d / d0) a SUM(g (p0 - p))
//   s = beta3 s + (d / d0) a g            with d for a under safeguard_warmup
//   m = beta1 m + (1 - beta1) d g         v = beta2 v + (1 - beta2) (d g)^2
//   d = max(d, d_coef N / SUM|s|)         it starts as d0
//   p = p - a (m / (sqrt(v) + d eps) + wd p)                      a has the old d, and eps the new
//
// Each unit keeps its own copy of d and N.
#include "optim/rules/adam.h"

namespace lathe {
namespace {

struct Prodigy : AdamMoments {
  float beta3 = 0;
  float d0 = 1e-6f;
  float d_coef = 1;
  bool corrects_bias = false;
  float safeguards = 0;  // 1 or 0, as is the next
  float is_first = 0;
  float correction = 1;  // a = d lr correction

  static constexpr std::array kSlots{kFirstMoment, kSecondMoment, ElementSlot{"s", SlotKind::fp32_only},
                                     ElementSlot{"p0", SlotKind::fp32_only}};
  static constexpr std::array kUnitSlots{"d", "N"};

  Prodigy() : AdamMoments{.beta2 = 0.999} {}

  void read_keys(Section& keys) {
    AdamMoments::read_keys(keys);
    double decay = std::sqrt(beta2.beta());
    bool safeguard_warmup = false;
    keys.read("beta3", decay, kDecayRate);
    keys.read("d0", d0, kPositive);
    keys.read("d_coef", d_coef, kPositive);
    keys.read("bias_correction", corrects_bias);
    keys.read("safeguard_warmup", safeguard_warmup);
    beta3 = static_cast<float>(decay);
    safeguards = safeguard_warmup ? 1 : 0;
  }

  void begin_step(int64_t t) {
    is_first = t == 1 ? 1 : 0;
    if (corrects_bias) correction = static_cast<float>(std::sqrt(beta2.correction(t)) / beta1.correction(t));
  }

  static bool needs_total() { return true; }

  LATHE_HOST_DEVICE float start(const Element& e, float p0) const { return is_first > 0 ? e.p : p0; }
  LATHE_HOST_DEVICE float next_s(const Element& e, float d, float s) const {
    return beta3 * s + d / d0 * (safeguards > 0 ? d : d * e.lr * correction) * e.g;
  }

  LATHE_HOST_DEVICE Terms measure(const Element& e, float /*m*/, float /*v*/, float s, float p0) const {
    return {e.g * (start(e, p0) - e.p), fabsf(next_s(e, larger(e.unit_state, d0), s))};
  }

  // Returns the old d.
  LATHE_HOST_DEVICE float finish(const Group& unit, float& d, float& numerator) const {
    const float old_d = larger(d, d0);
    const double a = static_cast<double>(old_d) * unit.lr * correction;
    const double sum = static_cast<double>(beta3) * numerator + a * old_d / d0 * unit.all.first;
    numerator = static_cast<float>(sum);
    d = unit.all.second > 0 ? larger(old_d, static_cast<float>(d_coef * sum / unit.all.second)) : old_d;
    return old_d;
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& m, float& v, float& s, float& p0) const {
    const float old_d = e.factor;
    const float scaled = old_d * e.g;
    p0 = start(e, p0);
    s = next_s(e, old_d, s);
    beta1(m, scaled);
    beta2(v, scaled * scaled);
    return e.step(m / (sqrtf(v) + e.unit_state * eps), Decay::decoupled, old_d * correction);
  }
};

}  // namespace

RuleInfo prodigy_rule() {
  return {.name = "prodigy",
          .summary = "Adam that estimates its own learning rate",
          .make = make_rule<ElementRule<Prodigy>>,
          .lr = 1,
          .weight_decay = 0,
          .traits = {.tracks_its_path = true, .estimates_lr = true}};
}

}  // namespace lathe
