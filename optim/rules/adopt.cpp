// ADOPT (Taniguchi et al.), as in iShohei220/adopt with decoupled decay. The gradient is normalized by the previous
// step's v, so that the two are independent, and only then averaged.
//
//   official   t = 1:   v = g^2, and nothing else
//              t > 1:   z = clamp(g / max(sqrt(v), eps), +-(t-1)^(1/4));   m = ema(m, z);   u = m
//   levanter            z = g / (sqrt(v / (1 - beta2^(t-1))) + eps), or 0 at t = 1;   m = ema(m, z);   u = m / bc1
//
//   v = beta2 v + (1 - beta2) g^2         p = p - lr (u + wd p)
#include "optim/rules/adam.h"
#include "optim/rules/adam_like.h"

namespace lathe {
namespace {

struct Adopt : AdamMoments {
  enum class Variant : uint8_t { official, levanter };
  Variant variant = Variant::official;

  // For each step, both variants as z = clamp(g / max(sqrt(v) root_scale + added_eps, eps), +-limit).
  float root_scale = 1;
  float added_eps = 0;
  float limit = 0;
  float lr_scale = 1;  // 0 in the step that only observes

  Adopt() : AdamMoments{.beta2 = 0.9999, .eps = 1e-6f} {}

  void read_keys(Section& keys) {
    AdamMoments::read_keys(keys);
    keys.read_enum("variant", variant, {"official", "levanter"});
  }

  void begin_step(int64_t t) {
    if (variant == Variant::official) {
      limit = static_cast<float>(std::pow(static_cast<double>(t - 1), 0.25));
      if (t == 1) {
        beta2 = 0;
        lr_scale = 0;
      }
      return;
    }
    AdamMoments::begin_step(t);
    added_eps = eps;
    if (t > 1) {
      root_scale = static_cast<float>(1 / std::sqrt(beta2.correction(t - 1)));
      limit = INFINITY;
    }
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& m, float& v) const {
    beta1(m, clamped(e.g / larger(sqrtf(v) * root_scale + added_eps, eps), -limit, limit));
    beta2(v, e.g * e.g);
    return e.step(m * inverse_bc1, Decay::decoupled, lr_scale);
  }
};

}  // namespace

RuleInfo adopt_rule() {
  return {.name = "adopt",
          .summary = "Adam normalized by the previous step's second moment",
          .make = make_rule<AdamLikeRule<Adopt>>,
          .lr = 1e-3};
}

}  // namespace lathe
