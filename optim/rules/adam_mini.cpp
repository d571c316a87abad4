// Adam-mini (Zhang et al.), as in zyushun/Adam-mini 1.1.1: AdamW with one second moment per group of weights.
//
//   m = beta1 m + (1 - beta1) g           v[group] = beta2 v[group] + (1 - beta2) mean(g^2 over the group)
//   p = p - lr ((m / bc1) / (sqrt(v[group] / bc2) + eps) + wd p)
//
// The `hessian` partition follows the Hessian's near block-diagonal structure: a head of the query and key, a row of
// any other matrix, a whole vector, and a single element of a bias. Under `tensor` each unit is one group.
#include "optim/rules/adam.h"
#include "optim/rules/adam_like.h"

namespace lathe {
namespace {

enum class Partition : uint8_t { hessian, tensor };

struct Groups : AdamMoments {
  Partition partition = Partition::hessian;

  static constexpr std::array kSlots{kFirstMoment};
  static constexpr const char* kGroupSlot = "v";

  Granularity granularity(const ParamInfo& param) const {
    if (partition == Partition::tensor || !param.is_matrix() || param.role == Role::norm) return Granularity::unit;
    return param.role == Role::query || param.role == Role::key ? Granularity::head_block : Granularity::row;
  }

  LATHE_HOST_DEVICE Terms measure(const Element& e) const { return {e.g * e.g}; }

  LATHE_HOST_DEVICE float finish(const Group& group, float& v) const {
    beta2(v, static_cast<float>(group.sums.first / group.size));
    return denominator(v);
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& m) const {
    beta1(m, e.g);
    return e.step(m * inverse_bc1 / e.factor);
  }
};

// Groups of one element are plain AdamW, and need no sums.
struct SingleElements : AdamMoments {
  static constexpr std::array kSlots{kFirstMoment, ElementSlot{"v", SlotKind::fp32_only}};
  LATHE_HOST_DEVICE float update(const Element& e, float& m, float& v) const { return e.step(adam(e.g, m, v)); }
};

class AdamMini : public AdamLikeRule<Groups> {
  void read_keys(Section& keys) override {
    math.read_keys(keys);
    biases_.read_keys(keys);
    keys.read_enum("partition", math.partition, {"hessian", "tensor"});
  }

  const Rule& part_for(const ParamInfo& param) const override {
    if (math.partition == Partition::hessian && param.role == Role::bias) return biases_.part_for(param);
    return AdamLikeRule::part_for(param);
  }

  AdamLikeRule<SingleElements> biases_;
};

}  // namespace

RuleInfo adam_mini_rule() {
  return {.name = "adam_mini",
          .summary = "AdamW with one second moment per row or head",
          .make = make_rule<AdamMini>,
          .lr = 6e-4};
}

}  // namespace lathe
