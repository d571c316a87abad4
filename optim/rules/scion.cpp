// Scion (Pethick et al.), as in LIONS-EPFL/scion: each step goes to the edge of a norm ball, in the norm that suits
// the layer.
//
//   m = momentum m + (1 - momentum) g
//   embedding, head    d = sign_radius sign(m) / cols
//   other matrices     d = radius scale NewtonSchulz(m)
//   vectors            d = radius m / (sqrt(mean(m^2)) + 1e-8)
//   p = p - lr (d + wd p)                 wd = 1 keeps the weights inside the ball; 0 is unconstrained Scion
#include "optim/element_rule.h"
#include "optim/matrix/newton_schulz.h"
#include "optim/matrix_rule.h"

namespace lathe {
namespace {

struct Ball {
  Ema momentum = 0.9;
  float radius = 0;
  static constexpr std::array kSlots{kFirstMoment};
};

struct SignStep : Ball {
  LATHE_HOST_DEVICE float update(const Element& e, float& m) const {
    momentum(m, e.g);
    return e.step(radius * sign(m) / e.cols);
  }
};

struct RmsStep : Ball {
  LATHE_HOST_DEVICE Terms measure(const Element& e, float m) const {
    momentum(m, e.g);
    return {m * m};
  }

  LATHE_HOST_DEVICE float finish(const Group& unit) const {
    return radius / (static_cast<float>(sqrt(unit.sums.first / unit.size)) + 1e-8f);
  }

  LATHE_HOST_DEVICE float update(const Element& e, float& m) const {
    momentum(m, e.g);
    return e.step(e.factor * m);
  }
};

// x comes in as the gradient, and leaves as a copy of the momentum.
struct Momentum {
  Ema average;
  LATHE_HOST_DEVICE void operator()(float& m, float& x) const { x = m = average.blend(m, x); }
};

class Scion : public MatrixRule {
  void read_keys(Section& keys) override {
    float sign_radius = 3000;
    momentum_.read(keys, "momentum");
    keys.read("radius", radius_, kPositive);
    keys.read("sign_radius", sign_radius, kPositive);
    orthogonalize_.read_keys(keys);
    tables_.math = {{momentum_, sign_radius}};
    vectors_.math = {{momentum_, radius_}};
  }

  const Rule& part_for(const ParamInfo& param) const override {
    if (param.role == Role::embedding || param.role == Role::head) return tables_;
    if (!param.is_matrix()) return vectors_;
    return *this;
  }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override { return {slot_like(param, "m")}; }

  Direction direction(MatrixBatch& batch) const override {
    for_each(Momentum{momentum_}, batch.slot("m"), batch.grad());
    return {orthogonalize_(batch.grad(), batch), radius_ * orthogonalize_.scale(batch.shape())};
  }

  ProductFlops product_flops(const ParamInfo& param) const override { return orthogonalize_.flops(param); }
  DType matmul_type(const Device& device, DType compute) const override { return orthogonalize_.type(device, compute); }

  Ema momentum_ = 0.9;
  float radius_ = 50;
  NewtonSchulz orthogonalize_{.update_scale = NewtonSchulz::Scale::spectral};
  ElementRule<SignStep> tables_;
  ElementRule<RmsStep> vectors_;
};

}  // namespace

RuleInfo scion_rule() {
  return {.name = "scion",
          .summary = "steps to the edge of a norm ball chosen per layer",
          .make = make_rule<Scion>,
          .lr = 2.5e-4,
          .weight_decay = 1};
}

}  // namespace lathe
