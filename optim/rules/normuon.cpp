// NorMuon (Li et al.), as in zichongli5/NorMuon: Muon, then an Adam-like normalization of each row (each neuron),
// with the overall size restored.
//
//   O = NewtonSchulz(x)                                    x as in Muon
//   v[i] = beta2 v[i] + (1 - beta2) mean(O[i, :]^2)
//   N[i, :] = O[i, :] / (sqrt(v[i]) + 1e-10)
//   p = p - lr (scale N ||O|| / (||N|| + 1e-10) + wd p)
#include "optim/rules/muon.h"
#include "runtime/for_each.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// From the sum of squares of a row of O: that row's factor, and the sum of squares of the row of N.
struct RowFactor {
  Ema beta2;
  float cols;

  LATHE_HOST_DEVICE void operator()(float& factor, float& n_squares, float& v, float o_squares) const {
    beta2(v, o_squares / cols);
    factor = 1 / (sqrtf(v) + 1e-10f);
    n_squares = o_squares * factor * factor;
  }
};

struct RestoreNorm {
  LATHE_HOST_DEVICE void operator()(float& factor, float o_squares, float n_squares) const {
    factor *= sqrtf(o_squares) / (sqrtf(n_squares) + 1e-10f);
  }
};

class NorMuon : public SpectralMuon {
  void read_keys(Section& keys) override {
    Muon::read_keys(keys);
    beta2_.read(keys, "beta2");
  }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    return {slot_like(param, "m"), {"v", SlotKind::fp32_only, {param.rows(), 1}}};
  }

  Direction direction(MatrixBatch& batch) const override {
    const Direction muon = Muon::direction(batch);
    const Tensor o_squares = reduced(muon.u, Reduction::sum_squares, 2);  // [n, rows, 1]
    const Tensor n_squares = empty_like(o_squares);
    const Tensor factor = empty_like(o_squares);
    for_each(RowFactor{beta2_, static_cast<float>(batch.shape().cols())}, factor, n_squares, batch.slot("v"),
             o_squares);
    for_each(RestoreNorm{}, factor, reduced(o_squares, Reduction::sum, 1), reduced(n_squares, Reduction::sum, 1));
    multiply_into(batch.grad(), muon.u, factor);
    return {batch.grad(), muon.scale};
  }

  Ema beta2_ = 0.95;
};

}  // namespace

RuleInfo normuon_rule() {
  RuleInfo info = muon_rule();
  info.name = "normuon";
  info.alias.clear();
  info.summary = "Muon with a second moment per row";
  info.make = make_rule<NorMuon>;
  return info;
}

}  // namespace lathe
