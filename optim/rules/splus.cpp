// SPlus (Frans et al.), as in kvfrans/splus: the sign of the momentum in the eigenbases of Shampoo's statistics. The
// sign bounds each step however stale the bases are, so they can be refreshed rarely.
//
//   m = ema(m, G);   S = QL sign(QL' m QR) QR'                  the bases start as the identity
//   k = 2 / (rows + cols) if both sides are active, else nonstandard_scale
//   p = (p - k lr S) (1 - k lr wd)
//   L = ema(L, G G'),  R = ema(R, G' G);   at t = 1 and every precondition_frequency steps, QL, QR = their eigenvectors
#include "optim/matrix/eigenbasis.h"
#include "runtime/for_each.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

struct TakeSign {
  LATHE_HOST_DEVICE void operator()(float& x) const { x = sign(x); }
};

class SPlus : public MatrixRule {
  void read_keys(Section& keys) override {
    beta1_.read(keys, "beta1");
    keys.read("beta2", beta2_, kDecayRate);
    keys.read("precondition_frequency", frequency_, kPositive);
    keys.read("max_precond_dim", blocking_.max_precond_dim, kNonNegative);
    keys.read("nonstandard_scale", nonstandard_scale_, kPositive);
  }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    std::vector<SlotSpec> specs{slot_like(param, "m")};
    Bases::add_slots(specs, blocking_.regions(param).front());
    return specs;
  }

  Direction direction(MatrixBatch& batch) const override {
    const Tensor& g = batch.grad();
    const Bases bases(batch, blocking_.regions(batch.shape()).front(), "splus");
    if (batch.t() == 1) bases.reset();

    for_each(beta1_, batch.slot("m"), g);
    const Tensor z = bases.rotate(batch.slot("m"));
    for_each(TakeSign{}, z);
    const Tensor s = bases.rotate_back(z);

    bases.observe(g, beta2_);
    if (batch.t() == 1 || batch.t() % frequency_ == 0) bases.decompose();

    const float k = bases.left.q && bases.right.q ? 2 / static_cast<float>(g.size(1) + g.size(2)) : nonstandard_scale_;
    const Tensor decay_scales = Tensor::empty(g.device(), {g.size(0), 1, 1});
    fill(decay_scales, k);
    return {s, k, Decay::after_step, decay_scales};
  }

  Cycle cycle() const override { return {frequency_, frequency_ == 1 ? 2 : frequency_, "refresh"}; }
  ProductFlops product_flops(const ParamInfo& param) const override { return {5 * blocking_.volumes(param).applying}; }

  Ema beta1_ = 0.9;
  double beta2_ = 0.999;
  int64_t frequency_ = 100;
  float nonstandard_scale_ = 1e-3f;
  Blocking blocking_{.max_precond_dim = 10000};  // a matrix is one block
};

}  // namespace

RuleInfo splus_rule() {
  return {.name = "splus",
          .summary = "the sign of a momentum in Shampoo's eigenbasis",
          .make = make_rule<SPlus>,
          .lr = 0.1,
          .weight_decay = 0.01};
}

}  // namespace lathe
