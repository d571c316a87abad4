// AdaMuon (Si et al.), as in Chongjie-Si/AdaMuon: Muon on the signs of its momentum, then a second moment for each
// element, and a step of fixed length.
//
//   O = NewtonSchulz(sign(x))                              x as in Muon
//   v = momentum v + (1 - momentum) O^2
//   N = O / (sqrt(v) + eps)
//   p = p - lr (scale sqrt(min(rows, cols)) N / (||N|| + eps) + wd p)
//
// The root is an orthogonal matrix's norm, so `scale` means what it does in Muon. The default, match_adamw, gives the
// reference's step, whose RMS is 0.2.
#include <algorithm>

#include "optim/rules/muon.h"
#include "runtime/for_each.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

struct TakeSign {
  LATHE_HOST_DEVICE void operator()(float& x) const { x = sign(x); }
};

struct DivideByRootOfMoment {
  Ema momentum;
  float eps;

  LATHE_HOST_DEVICE void operator()(float& n, float& v, float o) const {
    momentum(v, o * o);
    n = o / (sqrtf(v) + eps);
  }
};

struct DivideByNorm {
  float eps;
  LATHE_HOST_DEVICE void operator()(float& n, float squares) const { n /= sqrtf(squares) + eps; }
};

class AdaMuon : public Muon {
 public:
  AdaMuon() : Muon(NewtonSchulz::Scale::match_adamw) {}

 private:
  void read_keys(Section& keys) override {
    Muon::read_keys(keys);
    keys.read("eps", eps_, kPositive);
  }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    return {slot_like(param, "m"), slot_like(param, "v", SlotKind::non_negative)};
  }

  void prepare(const Tensor& x) const override { for_each(TakeSign{}, x); }

  Direction direction(MatrixBatch& batch) const override {
    const Direction muon = Muon::direction(batch);
    const Tensor& n = batch.grad();
    for_each(DivideByRootOfMoment{momentum(), eps_}, n, batch.slot("v"), muon.u);
    for_each(DivideByNorm{eps_}, n, reduced(n, Reduction::sum_squares, 1, 2));
    return {n, muon.scale * std::sqrt(static_cast<float>(std::min(n.size(1), n.size(2))))};
  }

  float eps_ = 1e-8f;
};

}  // namespace

RuleInfo adamuon_rule() {
  return {.name = "adamuon",
          .summary = "Muon on signs, with a second moment per element",
          .make = make_rule<AdaMuon>,
          .lr = 6e-4,
          .fallback_roles = muon_rule().fallback_roles,
          .matrices_only = true};
}

}  // namespace lathe
