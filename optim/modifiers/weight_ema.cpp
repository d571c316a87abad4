#include "optim/modifiers/weight_ema.h"

#include "optim/element_rule.h"

namespace lathe {
namespace {

float newest_share(double decay, int64_t t) { return static_cast<float>((1 - decay) / Ema(decay).correction(t)); }

struct WeightEma {
  double decay = 0;
  WeightAverage now{};

  static constexpr std::array kSlots{ElementSlot{"average", SlotKind::fp32_only}};
  static Evaluation evaluation() { return {kSlots[0].name, 0}; }

  void begin_step(int64_t t) { now.share = newest_share(decay, t); }

  LATHE_HOST_DEVICE float update(const Element& e, float& average) const {
    average = now.blend(average, e.p);
    return e.p;
  }
};

}  // namespace

std::unique_ptr<Rule> make_weight_ema(double decay) {
  auto rule = std::make_unique<ElementRule<WeightEma>>();
  rule->math.decay = decay;
  return rule;
}

WeightAverage average_of(const RuleState& state, double decay, int64_t t) {
  if (state.slots.empty()) return {};
  return {static_cast<float*>(state.slots[0].view({}).data), newest_share(decay, t)};
}

}  // namespace lathe
