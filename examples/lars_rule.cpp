// A rule that reads the weights, as an example for docs/adding-an-optimizer.md. It is a form of LARS (You et al. 2017):
// each matrix moves by a share of its own norm.
//
//   d = g + wd p;   d = d ||p|| / ||d||, or d as it is if either norm is 0
//   m = momentum m + (1 - momentum) d;   p = p - lr m
#include "examples/lars_rule.h"

#include "optim/matrix_rule.h"
#include "runtime/for_each.h"
#include "runtime/tensor_math.h"

namespace lathe::examples {
namespace {

struct AddDecay {
  LATHE_HOST_DEVICE void operator()(float& d, float p, float weight_decay) const { d += weight_decay * p; }
};

struct MatchNorm {
  LATHE_HOST_DEVICE void operator()(float& d, float d_squares, float p_squares) const {
    d *= d_squares > 0 && p_squares > 0 ? sqrtf(p_squares) / sqrtf(d_squares) : 1;
  }
};

class Lars : public MatrixRule {
  void read_keys(Section& keys) override { momentum_.read(keys, "momentum"); }
  std::vector<SlotSpec> slots(const ParamInfo& param) const override { return {slot_like(param, "m")}; }

  Direction direction(MatrixBatch& batch) const override {
    const Tensor p = batch.weights();  // [n, rows, cols]
    const Tensor& d = batch.grad();
    for_each(AddDecay{}, d, p, batch.weight_decay());
    for_each(MatchNorm{}, d, reduced(d, Reduction::sum_squares, 1, 2), reduced(p, Reduction::sum_squares, 1, 2));
    for_each(momentum_, batch.slot("m"), d);
    return {.u = batch.slot("m"), .decay = Decay::none};  // the decay is in d already
  }

  Ema momentum_ = 0.9;
};

}  // namespace

RuleInfo lars_rule() {
  return {.name = "lars",
          .summary = "momentum, scaled to each matrix's own norm",
          .make = make_rule<Lars>,
          .lr = 0.01,
          .matrices_only = true};
}

}  // namespace lathe::examples
