// Schedule-free AdamW (Defazio et al.), as in facebookresearch/schedule_free. z takes the steps, and an average x of
// all z so far stands in for a decay of the learning rate. Gradients are taken at p = beta1 x + (1 - beta1) z, so x
// need not be stored.
//
//   top = max(top, lr)                    W = W + top^2           c = top^2 / W
//   v = beta2 v + (1 - beta2) g^2         d = g / (sqrt(v / bc2) + eps) + wd p
//   p = p + c (z - p) + lr (beta1 (1 - c) - 1) d                  z = z - lr d, where z starts as p
//
// The evaluation weights are x = z + (p - z) / beta1. In place of W it keeps count = W / top^2, which at a constant
// rate grows by exactly 1 a step, and so loses nothing in fp32.
#include "optim/rules/adam.h"
#include "optim/rules/adam_like.h"

namespace lathe {
namespace {

struct ScheduleFree : AdamMoments {
  float is_first = 0;  // 1 or 0
  float momentum = 0;  // beta1
  float drift = 0;     // 1 - beta1 / the last step's: when a schedule moves beta1, p moves and x stays

  static constexpr std::array kSlots{kSecondMoment, ElementSlot{"z", SlotKind::fp32_only}};
  static constexpr std::array kUnitSlots{"top_lr", "count"};

  ScheduleFree() : AdamMoments{.beta2 = 0.999} {}

  void read_keys(Section& keys) {
    AdamMoments::read_keys(keys);
    if (beta1.beta() == 0) keys.reject("beta1", "= 0 leaves no trace of the average in the weights; use one above 0");
  }

  Evaluation evaluation() const { return {"z", static_cast<float>(1 / beta1.beta())}; }

  void begin_step(int64_t t) {
    AdamMoments::begin_step(t);
    is_first = t == 1 ? 1 : 0;
    momentum = static_cast<float>(beta1.beta());
    drift = t == 1 ? 0 : static_cast<float>(1 - beta1.beta(t) / beta1.beta(t - 1));
  }

  // Returns c.
  LATHE_HOST_DEVICE static float finish(const Group& unit, float& top, float& count) {
    if (unit.lr > top) {
      count *= (top / unit.lr) * (top / unit.lr);
      top = unit.lr;
    }
    return top > 0 ? 1 / (count += 1) : 0;
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& v, float& z) const {
    beta2(v, e.g * e.g);
    const float lr_d = e.descent(e.g / denominator(v));
    const float c = e.factor;
    const float old_z = is_first > 0 ? e.p : z;
    z = old_z - lr_d;
    return e.p + (c + drift * (1 - c)) * (old_z - e.p) + (momentum * (1 - c) - 1) * lr_d;
  }
};

}  // namespace

RuleInfo schedule_free_rule() {
  return {.name = "schedule_free",
          .summary = "AdamW that averages its weights in place of a schedule",
          .make = make_rule<AdamLikeRule<ScheduleFree>>,
          .lr = 2.5e-3,
          .weight_decay = 0,
          .traits = {.tracks_its_path = true}};
}

}  // namespace lathe
