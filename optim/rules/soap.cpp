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
// The clamp is ours. A refresh rotates m but only permutes v, so after a gradient spike their ratio is unbounded.
#include "optim/matrix/blocks.h"
#include "optim/matrix/selection.h"
#include "optim/matrix_rule.h"
#include "runtime/for_each.h"
#include "runtime/linalg.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

struct RotatedAdam {
  Ema beta1 = 0.95;
  Ema beta2 = 0.95;
  float eps = 1e-8f;
  float correction = 1;

  // z comes in as the rotated gradient, and leaves as the rotated direction.
  LATHE_HOST_DEVICE void operator()(float& z, float& m, float& v) const {
    beta1(m, z);
    beta2(v, z * z);
    z = clamped(correction * m / (sqrtf(v) + eps), -10, 10);
  }
};

// One side's statistic and eigenbasis, for a batch of blocks. An inactive side has neither: its basis is the identity.
struct Basis {
  Tensor statistic;
  Tensor q;

  // g is the gradient with this side first.
  void observe(const Tensor& g, double beta) const {
    if (!q) return;
    matmul_into(statistic, g, g.transposed(),
                {.alpha = static_cast<float>(1 - beta), .beta = static_cast<float>(beta), .symmetric = true});
  }

  void initialize() const {
    if (!q) return;
    set_diagonal_matrix(q, 1);  // what a failure would leave
    eigenvectors_into(q, statistic, "soap");
  }

  // v, with this side first, follows the basis vectors as they are sorted.
  void refresh(const Tensor& v) const {
    if (!q) return;
    const Tensor power = product(scaled_to_unit_max(statistic), q);
    const Tensor terms = empty_like(q);
    multiply_into(terms, q, power);
    const Tensor order = descending_order(reduced(terms, Reduction::sum, 1).reshaped({q.size(0), -1}));  // diag(Q' L Q)
    reorder_rows(q.transposed(), order);
    reorder_rows(power.transposed(), order);
    reorder_rows(v, order);
    orthogonal_factor_into(q, power, "soap");
  }
};

struct Bases {
  Basis left;
  Basis right;
  MatmulOptions rotating;

  Bases(MatrixBatch& batch, const BlockRegion& region, bool allow_tf32) : rotating{.allow_tf32 = allow_tf32} {
    const auto side = [&](const Cut& cut, const std::string& name) -> Basis {
      if (!cut.active) return {};
      const Shape shape{-1, cut.size, cut.size};
      return {batch.slot(name + region.suffix).reshaped(shape), batch.slot("Q" + name + region.suffix).reshaped(shape)};
    };
    left = side(region.rows, "L");
    right = side(region.cols, "R");
  }

  void observe(const Tensor& g, double beta) const {
    left.observe(g, beta);
    right.observe(g.transposed(), beta);
  }

  // QL' x QR, as a new tensor.
  Tensor rotate(const Tensor& x) const {
    if (!left.q && !right.q) return cloned(x);
    const Tensor half = left.q ? product(left.q.transposed(), x, rotating) : x;
    return right.q ? product(half, right.q, rotating) : half;
  }

  // QL x QR'.
  Tensor rotate_back(const Tensor& x) const {
    const Tensor half = left.q ? product(left.q, x, rotating) : x;
    return right.q ? product(half, right.q.transposed(), rotating) : half;
  }

  void refresh(const Tensor& m, const Tensor& v) const {
    if (!left.q && !right.q) return;
    const Tensor unrotated = rotate_back(m);
    left.refresh(v);
    right.refresh(v.transposed());
    copy_into(m, rotate(unrotated));
  }
};

class Soap : public MatrixRule {
  enum class Variant : uint8_t { official, levanter };

  void read_keys(Section& keys) override {
    adam_.beta1.read(keys, "beta1");
    adam_.beta2.read(keys, "beta2");
    shampoo_beta_ = adam_.beta2.beta();
    keys.read("shampoo_beta", shampoo_beta_, kDecayRate);
    keys.read("eps", adam_.eps, kPositive);
    keys.read("precondition_frequency", frequency_, kPositive);
    blocking_.read_keys(keys);
    keys.read_enum("variant", variant_, {"official", "levanter"});
    keys.read("allow_tf32", allow_tf32_);
  }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    std::vector<SlotSpec> specs{slot_like(param, "m"), slot_like(param, "v", SlotKind::non_negative)};
    for (const BlockRegion& region : blocking_.regions(param)) {
      const auto add = [&](const Cut& cut, const std::string& name) {
        if (cut.active)
          specs.push_back({name + region.suffix, SlotKind::fp32_only, {region.blocks(), cut.size, cut.size}});
      };
      add(region.rows, "L");
      add(region.rows, "QL");
      add(region.cols, "R");
      add(region.cols, "QR");
    }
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
    const Bases bases(batch, region, false);
    bases.observe(region.gather(batch.grad()), shampoo_beta_);
    bases.left.initialize();
    bases.right.initialize();
  }

  // Replaces the region's gradient by its direction.
  void precondition(MatrixBatch& batch, const BlockRegion& region, bool official) const {
    const int64_t t = batch.t();
    const int64_t first = official ? 2 : 1;  // the first step that counts as a sample
    RotatedAdam adam = adam_;
    adam.correction = static_cast<float>(std::sqrt(adam.beta2.correction(t, first)) / adam.beta1.correction(t, first));

    const Bases bases(batch, region, allow_tf32_);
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

  RotatedAdam adam_;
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
