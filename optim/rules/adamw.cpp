// AdamW (Loshchilov and Hutter), as in torch.optim.AdamW; with `nesterov`, optax's nadamw.
//
//   m = beta1 m + (1 - beta1) g           v = beta2 v + (1 - beta2) g^2
//   mhat = m / bc1                        where bc = 1 - beta^t
//   mhat = beta1 m / (1 - beta1^(t+1)) + (1 - beta1) g / bc1          with nesterov: next step's m, as far as known
//   p = p - lr (mhat / (sqrt(v / bc2) + eps) + wd p)
#include "optim/rules/adam.h"
#include "optim/rules/adam_like.h"

namespace lathe {
namespace {

struct AdamW : AdamMoments {
  bool nesterov = false;
  float m_weight = 0;  // mhat = m_weight m + g_weight g
  float g_weight = 0;

  void read_keys(Section& keys) {
    AdamMoments::read_keys(keys);
    keys.read("nesterov", nesterov);
  }

  void begin_step(int64_t t) {
    AdamMoments::begin_step(t);
    m_weight = nesterov ? static_cast<float>(beta1.beta(t + 1) / beta1.correction(t + 1)) : inverse_bc1;
    g_weight = nesterov ? static_cast<float>((1 - beta1.beta()) / beta1.correction(t)) : 0;
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& m, float& v) const {
    beta1(m, e.g);
    beta2(v, e.g * e.g);
    return e.step((m_weight * m + g_weight * e.g) / denominator(v));
  }
};

}  // namespace

RuleInfo adamw_rule() {
  return {.name = "adamw",
          .summary = "Adam with decoupled weight decay",
          .make = make_rule<AdamLikeRule<AdamW>>,
          .lr = 6e-4};
}

}  // namespace lathe
