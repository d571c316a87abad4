// Lion (Chen et al.), as in optax: every weight moves the same distance, and momentum picks the direction.
//
//   u = sign(beta1 m + (1 - beta1) g)     with m from before this step
//   m = beta2 m + (1 - beta2) g
//   p = p - lr (u + wd p)
//
// With beta1 = beta2 this is Signum.
#include "optim/rules/adam_like.h"

namespace lathe {
namespace {

struct Lion {
  Ema beta1 = 0.9;
  Ema beta2 = 0.99;

  static constexpr std::array kSlots{kFirstMoment};

  void read_keys(Section& keys) {
    beta1.read(keys, "beta1");
    beta2.read(keys, "beta2");
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& m) const {
    const float u = sign(beta1.blend(m, e.g));
    beta2(m, e.g);
    return e.step(u);
  }
};

}  // namespace

RuleInfo lion_rule() {
  return {.name = "lion", .summary = "the sign of a momentum", .make = make_rule<AdamLikeRule<Lion>>, .lr = 1e-4};
}

}  // namespace lathe
