// Signum (Bernstein et al.), as in epfml/llm-optimizer-benchmark: the sign of a momentum.
//
//   m = momentum m + (1 - momentum) g
//   x = nesterov ? momentum m + (1 - momentum) g : m
//   p = p - lr (sign(x) + wd p)
//
// m starts at zero. The reference starts it as a copy of the weights.
#include "optim/rules/adam_like.h"

namespace lathe {
namespace {

struct Signum {
  Ema momentum = 0.9;
  bool nesterov = false;
  Ema lookahead = 1;  // at 1 it blends nothing in, so the loop needs no branch

  static constexpr std::array kSlots{kFirstMoment};

  void read_keys(Section& keys) {
    momentum.read(keys, "momentum");
    keys.read("nesterov", nesterov);
    if (nesterov) lookahead = momentum;
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& m) const {
    momentum(m, e.g);
    return e.step(sign(lookahead.blend(m, e.g)));
  }
};

}  // namespace

RuleInfo signum_rule() {
  return {.name = "signum",
          .summary = "the sign of a momentum, with one decay rate",
          .make = make_rule<AdamLikeRule<Signum>>,
          .lr = 1e-4};
}

}  // namespace lathe
