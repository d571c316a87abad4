// RMSProp with momentum, as in Levanter: Adam with its two steps swapped, so the gradient is normalized first.
//
//   v = beta2 v + (1 - beta2) g^2
//   m = beta1 m + (1 - beta1) g / (sqrt(v / bc2) + eps)
//   p = p - lr (m / bc1 + wd p)
#include "optim/rules/adam.h"
#include "optim/rules/adam_like.h"

namespace lathe {
namespace {

struct RmsProp : AdamMoments {
  RmsProp() : AdamMoments{.beta2 = 0.99} {}

  LATHE_HOST_DEVICE float update(const Element& e, float& m, float& v) const {
    beta2(v, e.g * e.g);
    beta1(m, e.g / denominator(v));
    return e.step(m * inverse_bc1);
  }
};

}  // namespace

RuleInfo rmsprop_rule() {
  return {.name = "rmsprop",
          .summary = "momentum over normalized gradients",
          .make = make_rule<AdamLikeRule<RmsProp>>,
          .lr = 6e-4};
}

}  // namespace lathe
