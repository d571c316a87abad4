// SGD with momentum, as in torch.optim.SGD.
//
//   d = g + wd p                          coupled (L2) decay, unlike every other rule
//   m = momentum m + d                    a sum, not an average
//   p = p - lr (nesterov ? d + momentum m : m)
#include "optim/element_rule.h"

namespace lathe {
namespace {

struct Momentum {
  float momentum = 0.9f;
  float looks_ahead = 0;  // nesterov, as 1 or 0: a bool would keep the loop from vectorising

  static constexpr std::array kSlots{kFirstMoment};

  void read_keys(Section& keys) {
    bool nesterov = false;
    keys.read("momentum", momentum, kDecayRate);
    keys.read("nesterov", nesterov);
    looks_ahead = nesterov ? 1 : 0;
    if (nesterov && momentum == 0) keys.reject("nesterov", "has no effect without momentum; remove it or set momentum");
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& m) const {
    const float d = e.g + e.weight_decay * e.p;
    m = momentum * m + d;
    return e.step(looks_ahead > 0 ? d + momentum * m : m, Decay::none);
  }
};

// Without momentum there is no state.
struct Plain {
  static constexpr std::array<ElementSlot, 0> kSlots{};
  LATHE_HOST_DEVICE float update(const Element& e) const { return e.step(e.g); }
};

class Sgd : public ElementRule<Momentum> {
  const Rule& part_for(const ParamInfo& /*param*/) const override {
    if (math.momentum == 0) return plain_;
    return *this;
  }

  ElementRule<Plain> plain_;
};

}  // namespace

RuleInfo sgd_rule() {
  return {.name = "sgd",
          .summary = "gradient descent with momentum",
          .make = make_rule<Sgd>,
          .lr = 0.01,
          .weight_decay = 0,
          .traits = {.decays_in_direction = true}};
}

}  // namespace lathe
