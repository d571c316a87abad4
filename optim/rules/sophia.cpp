// Sophia-G (Liu et al.), as in Liuhong99/Sophia: a momentum over the Hessian's diagonal, with each element clipped.
//
//   m = beta1 m + (1 - beta1) g           p = p - lr (clamp(m / (rho v + 1e-15), -1, 1) + wd p)
//   v = beta2 v + (1 - beta2) B h^2       after every hessian_interval-th step
//
// h is the clipped gradient of the mean loss over the batch's B tokens, on labels that the updated model draws itself.
// B h^2 has the diagonal of the Gauss-Newton matrix as its expectation. v is 0 at first, so the opening steps are
// Signum's.
#include "optim/element_rule.h"

namespace lathe {
namespace {

struct Sophia {
  Ema beta1 = 0.965;
  Ema beta2 = 0.99;
  float rho = 0.04f;
  int64_t hessian_interval = 10;

  static constexpr std::array kSlots{kFirstMoment, kSecondMoment};

  void read_keys(Section& keys) {
    beta1.read(keys, "beta1");
    beta2.read(keys, "beta2");
    keys.read("rho", rho, kPositive);
    keys.read("hessian_interval", hessian_interval, kPositive);
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& m, float v) const {
    beta1(m, e.g);
    return e.step(clamped(m / (rho * v + 1e-15f), -1, 1));
  }
};

// A pass over v alone, in which the gradient is h.
struct AverageHessian {
  Ema beta2;
  float tokens;

  LATHE_HOST_DEVICE float update(const Element& e, float& v) const {
    beta2(v, tokens * (e.g * e.g));
    return e.p;
  }
};

class SophiaRule : public ElementRule<Sophia> {
  int64_t hessian_interval() const override { return math.hessian_interval; }

  void update_hessian(const RuleState& state, const Step& step, float tokens) const override {
    ElementPass pass = make_pass(state, step, Sophia::kSlots.size());
    pass.slots[0] = pass.slots[1];
    run_apply<1>(state.device, AverageHessian{math.beta2, tokens}, pass);
  }
};

}  // namespace

RuleInfo sophia_rule() {
  return {.name = "sophia",
          .summary = "a momentum over an estimate of the Hessian's diagonal, clipped",
          .make = make_rule<SophiaRule>,
          .lr = 1e-4};
}

}  // namespace lathe
