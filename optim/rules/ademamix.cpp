// AdEMAMix (Pagliardini et al.), as in apple/ml-ademamix: Adam, plus a second momentum that remembers thousands of
// steps.
//
//   m = ema(m, g, beta1);   m_slow = ema(m_slow, g, b3);   v = ema(v, g^2, beta2)
//   p = p - lr ((m / bc1 + a m_slow) / (sqrt(v / bc2) + eps) + wd p)
//
// a rises in a line from 0 to alpha over alpha_warmup steps. b3 goes from beta1 to beta3 over beta3_warmup steps, such
// that its half-life rises in a line. m_slow has no bias correction, and is always fp32: at beta3 = 0.9999 it would
// gather the rounding noise of 10,000 steps.
#include "optim/rules/adam.h"
#include "optim/rules/adam_like.h"

namespace lathe {
namespace {

// The share of a warm-up that has passed at step t.
double progress(int64_t t, int64_t warmup) {
  return t >= warmup ? 1 : static_cast<double>(t) / static_cast<double>(warmup);
}

// In proportion to the half-life. The 1e-8 admits beta = 0.
double memory_of(double beta) { return -1 / std::log(beta + 1e-8); }

struct AdEMAMix : AdamMoments {
  Ema beta3 = 0.9999;
  float alpha = 2;
  int64_t alpha_warmup = 0;
  int64_t beta3_warmup = 0;

  static constexpr std::array kSlots{kFirstMoment, kSecondMoment, ElementSlot{"m_slow", SlotKind::fp32_only}};

  void read_keys(Section& keys) {
    beta2 = 0.999;
    AdamMoments::read_keys(keys);
    beta3.read(keys, "beta3");
    keys.read("alpha", alpha, kNonNegative);
    keys.read("alpha_warmup", alpha_warmup, kNonNegative);
    keys.read("beta3_warmup", beta3_warmup, kNonNegative);
  }

  // Turns alpha and beta3 into a and b3, in this step's copy.
  void begin_step(int64_t t) {
    AdamMoments::begin_step(t);
    alpha *= static_cast<float>(progress(t, alpha_warmup));
    const double f = progress(t, beta3_warmup);
    if (f < 1) beta3 = std::exp(-1 / ((1 - f) * memory_of(beta1.beta()) + f * memory_of(beta3.beta())));
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& m, float& v, float& m_slow) const {
    beta1(m, e.g);
    beta2(v, e.g * e.g);
    beta3(m_slow, e.g);
    return e.step((m * inverse_bc1 + alpha * m_slow) / denominator(v));
  }
};

}  // namespace

RuleInfo ademamix_rule() {
  return {.name = "ademamix",
          .summary = "Adam with a second, slow momentum",
          .make = make_rule<AdamLikeRule<AdEMAMix>>,
          .lr = 1e-3};
}

}  // namespace lathe
