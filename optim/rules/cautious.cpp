// Cautious AdamW (Liang et al.), as in kyleliang919/C-Optim: AdamW under modifiers/cautious_mask.h. An element moves
// only where its new momentum agrees with its gradient.
//
//   p = p - lr (cautious_mask(adam(g)) + wd p)
#include "optim/rules/adam.h"
#include "optim/rules/adam_like.h"

namespace lathe {
namespace {

struct Cautious : AdamMoments {
  static Granularity granularity(const ParamInfo& /*param*/) { return Granularity::unit; }  // the mask's

  // The mask is counted without the root and the division.
  LATHE_HOST_DEVICE float heading(const Element& e, float m, float /*v*/) const { return beta1.blend(m, e.g); }

  LATHE_HOST_DEVICE float update(const Element& e, float& m, float& v) const { return e.step(adam(e.g, m, v)); }
};

}  // namespace

RuleInfo cautious_rule() {
  return {.name = "cautious",
          .summary = "AdamW, masked where momentum and gradient disagree",
          .make = make_rule<AdamLikeRule<Cautious>>,
          .lr = 6e-4,
          .traits = {.always_masks = true}};
}

}  // namespace lathe
