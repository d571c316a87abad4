// SOAP (Vyas et al.), as in nikhilvyas/SOAP: Adam in the eigenbases of Shampoo's statistics. Per preconditioner block:
//
//   statistics   L = ema(L, G G'),  R = ema(R, G' G)
//   t = 1        QL, QR = their eigenvectors; the weights do not move
//   t > 1        Z = QL' G QR;   m = ema(m, Z);   v = ema(v, Z^2)
//                u = QL clamp(sqrt(bc2) / bc1 m / (sqrt(v) + eps), +-10) QR'
//   refresh      every precondition_frequency steps, one power iteration: Q = qr(L Q), largest eigenvalues first
//
// `official` counts t - 1 samples, decays after the step, and refreshes after the statistics. `levanter` counts t,
// decays as AdamW does, and refreshes before them.
//
// m is stored rotated, like v: unrotated, the rounding noise of low-precision state would land where v is nearly zero.
// The clamp is ours, and `guards: false` removes it. A refresh rotates m but only permutes v, so after a gradient spike
// their ratio is unbounded.
#include "optim/matrix/eigenbasis.h"
#include "runtime/for_each.h"

namespace lathe {
namespace {

class Soap : public MatrixRule {
  enum class Variant : uint8_t { official, levanter };

  void read_keys(Section& keys) override {
    adam_.read_keys(keys, shampoo_beta_);
    keys.read("precondition_frequency", frequency_, kPositive);
    blocking_.read_keys(keys);
    keys.read_enum("variant", variant_, {"official", "levanter"});
    keys.read("allow_tf32", allow_tf32_);
    adam_.limit = read_rotated_limit(keys);
  }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    std::vector<SlotSpec> specs{slot_like(param, "m"), slot_like(param, "v", SlotKind::non_negative)};
    for (const BlockRegion& region : blocking_.regions(param)) Bases::add_slots(specs, region);
    return specs;
  }

  Direction direction(MatrixBatch& batch) const override {
    const bool official = variant_ == Variant::official;
    for (const BlockRegion& region : blocking_.regions(batch.shape())) {
      if (batch.t() == 1) {
        initialize(batch, region);
      } else {
        precondition(batch, region, official);
      }
    }
    if (batch.t() == 1) return {batch.grad(), 0, official ? Decay::none : Decay::decoupled};
    return {batch.grad(), 1, official ? Decay::after_step : Decay::decoupled};
  }

  Cycle cycle() const override {
    return {frequency_, variant_ == Variant::official || frequency_ == 1 ? frequency_ + 1 : frequency_, "refresh"};
  }

  ProductFlops product_flops(const ParamInfo& param) const override {
    const auto [applying, squaring] = blocking_.volumes(param);
    return {5 * applying, 4 * applying + 2 * squaring};
  }

  void initialize(MatrixBatch& batch, const BlockRegion& region) const {
    const Bases bases(batch, region, "soap");
    bases.observe(region.gather(batch.grad()), shampoo_beta_);
    bases.reset();
    bases.decompose();
  }

  // Replaces the region's gradient by its direction.
  void precondition(MatrixBatch& batch, const BlockRegion& region, bool official) const {
    const int64_t t = batch.t();
    const int64_t first = official ? 2 : 1;  // the first step that counts as a sample
    RotatedAdam adam = adam_;
    adam.correction = static_cast<float>(std::sqrt(adam.beta2.correction(t, first)) / adam.beta1.correction(t, first));

    Bases bases(batch, region, "soap");
    bases.rotating.allow_tf32 = allow_tf32_;
    const Tensor g = region.gather(batch.grad());
    const Tensor m = region.gather(batch.slot("m"));
    const Tensor v = region.gather(batch.slot("v"));
    const Tensor z = bases.rotate(g);
    for_each(adam, z, m, v);
    const Tensor u = bases.rotate_back(z);

    if (official) bases.observe(g, shampoo_beta_);
    if ((t - first + 1) % frequency_ == 0) bases.refresh(m, v);
    if (!official) bases.observe(g, shampoo_beta_);

    region.scatter(batch.slot("m"), m);
    region.scatter(batch.slot("v"), v);
    region.scatter(batch.grad(), u);
  }

  RotatedAdam adam_{.beta1 = 0.95, .beta2 = 0.95};
  double shampoo_beta_ = 0;
  int64_t frequency_ = 10;
  Blocking blocking_{.max_precond_dim = 10000};
  Variant variant_ = Variant::official;
  bool allow_tf32_ = false;  // in the rotations alone: the statistics and their eigenvalues need all of fp32
};

}  // namespace

RuleInfo soap_rule() {
  return {.name = "soap",
          .summary = "Adam in the eigenbasis of Shampoo's statistics",
          .make = make_rule<Soap>,
          .lr = 3e-3,
          .weight_decay = 0.01};
}

}  // namespace lathe
