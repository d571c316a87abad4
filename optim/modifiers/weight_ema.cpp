#include "optim/modifiers/weight_ema.h"

#include "optim/element_rule.h"

namespace lathe {
namespace {

struct WeightEma {
  double decay = 0;
  float share = 1;  // of the newest weights

  static constexpr std::array kSlots{ElementSlot{"average", SlotKind::fp32_only}};
  static Evaluation evaluation() { return {kSlots[0].name, 0}; }

  void begin_step(int64_t t) { share = static_cast<float>((1 - decay) / Ema(decay).correction(t)); }

  LATHE_HOST_DEVICE float update(const Element& e, float& average) const {
    average += share * (e.p - average);
    return e.p;
  }
};

}  // namespace

std::unique_ptr<Rule> make_weight_ema(double decay) {
  auto rule = std::make_unique<ElementRule<WeightEma>>();
  rule->math.decay = decay;
  return rule;
}

}  // namespace lathe
