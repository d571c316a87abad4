// KL-Shampoo and KL-SOAP (Lin et al.), as in yorkerlin/KL-Methods. Their statistics are the Kronecker factors nearest
// to the gradient's second moment in KL divergence: each side sees a gradient that the other has whitened. l and r
// estimate their eigenvalues. Per preconditioner block:
//
//   t = 1     L = ema(L, G G' / cols),  R = ema(R, G' G / rows);   QL, QR = their eigenvectors;   l = r = init_factor;
//             the weights do not move
//   t > 1     Z = QL' G QR;   m = ema(m, Z)
//             kl_shampoo:  N = m / (sqrt(l r') + eps)          kl_soap:  v = ema(v, Z^2);   N = m / (sqrt(v) + eps)
//             p = (p - lr QL clamp(N, +-10) QR') (1 - lr wd)
//             X = G QR / sqrt(cols r');   L = ema(L, X X');   l = ema(l, each row's mean of Z^2 / r')
//             Y = QL' G / sqrt(rows l);   R = ema(R, Y' Y);   r = ema(r, each column's mean of Z^2 / l)
//   refresh   every precondition_frequency steps, one power iteration: Q = qr(L Q)
//
// Nothing is bias-corrected or sorted. The reference keeps KL-Shampoo's m unrotated, which gives the same steps for two
// more matmuls. The clamp is ours, and `guards: false` removes it. l and r lag the gradient, so N grows with a spike.
#include <algorithm>
#include <limits>

#include "optim/matrix/eigenbasis.h"
#include "runtime/for_each.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

struct InverseRoot {
  float length;
  LATHE_HOST_DEVICE void operator()(float& out, float value) const { out = 1 / (sqrtf(length) * sqrtf(value)); }
};

struct AverageAbove {
  Ema average;
  float least;
  LATHE_HOST_DEVICE void operator()(float& value, float x) const { value = larger(average.blend(value, x), least); }
};

// z comes in as the rotated gradient, and leaves as the rotated direction.
struct RotatedShampoo {
  Ema beta1;
  float eps;
  float limit;
  LATHE_HOST_DEVICE void operator()(float& z, float& m, float root_l, float root_r) const {
    beta1(m, z);
    z = clamped(m / (root_l * root_r + eps), -limit, limit);
  }
};

struct Root {
  LATHE_HOST_DEVICE void operator()(float& out, float value) const { out = sqrtf(value); }
};

// One side's estimated eigenvalues.
struct Spectrum {
  Tensor values;  // [n, rows, 1] or [n, 1, cols]
  int dim;        // 1 or 2

  template <class Functor>
  Tensor mapped(const Functor& functor) const {
    Tensor result = empty_like(values);
    for_each(functor, result, values);
    return result;
  }

  // x / sqrt(length values), so that a sum of squares along this side is a whitened mean.
  Tensor whitened(const Tensor& x) const {
    Tensor result = empty_like(x);
    multiply_into(result, x, mapped(InverseRoot{static_cast<float>(values.size(dim))}));
    return result;
  }

  // The sample of the other side's eigenvalues in the rotated gradient z.
  Tensor sample_for_other(const Tensor& z) const { return reduced(whitened(z), Reduction::sum_squares, dim); }

  // The floor is the reference's.
  void observe(const Tensor& sample, double beta) const {
    const auto length = static_cast<float>(std::clamp<int64_t>(values.size(dim), 10, 4000));
    for_each(AverageAbove{beta, 1 / (length * length)}, values, sample);
  }
};

class KlRule : public MatrixRule {
 public:
  explicit KlRule(bool soap) : soap_(soap) {}

 private:
  void read_keys(Section& keys) override {
    adam_.read_keys(keys, shampoo_beta_);
    keys.read("precondition_frequency", frequency_, kPositive);
    keys.read("init_factor", init_factor_, kPositive);
    keys.read("block_size", blocking_.block_size, kNonNegative);
    adam_.limit = read_rotated_limit(keys);
  }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    std::vector<SlotSpec> specs{slot_like(param, "m")};
    if (soap_) specs.push_back(slot_like(param, "v", SlotKind::non_negative));
    for (const BlockRegion& region : blocking_.regions(param)) {
      Bases::add_slots(specs, region);
      specs.push_back({"l" + region.suffix, SlotKind::fp32_only, {region.blocks(), region.rows.size}});
      specs.push_back({"r" + region.suffix, SlotKind::fp32_only, {region.blocks(), region.cols.size}});
    }
    return specs;
  }

  Direction direction(MatrixBatch& batch) const override {
    for (const BlockRegion& region : blocking_.regions(batch.shape())) {
      const Bases bases(batch, region, soap_ ? "kl_soap" : "kl_shampoo");
      const Spectrum l{batch.slot("l" + region.suffix).reshaped({-1, region.rows.size, 1}), 1};
      const Spectrum r{batch.slot("r" + region.suffix).reshaped({-1, 1, region.cols.size}), 2};
      if (batch.t() == 1) {
        initialize(region.gather(batch.grad()), bases, l, r);
      } else {
        precondition(batch, region, bases, l, r);
      }
    }
    if (batch.t() == 1) return {batch.grad(), 0, Decay::none};
    return {batch.grad(), 1, Decay::after_step};
  }

  Cycle cycle() const override { return {frequency_, frequency_ + 1, "refresh"}; }

  ProductFlops product_flops(const ParamInfo& param) const override {
    const auto [applying, squaring] = blocking_.volumes(param);
    double finishing_z = 0;
    for (const BlockRegion& region : blocking_.regions(param)) {
      const auto shorter = static_cast<double>(std::min(region.rows.size, region.cols.size));
      finishing_z += 2 * shorter * static_cast<double>(region.blocks() * region.rows.size * region.cols.size);
    }
    return {5 * applying + finishing_z, 4 * applying + 2 * squaring};
  }

  void initialize(const Tensor& g, const Bases& bases, const Spectrum& l, const Spectrum& r) const {
    bases.left.observe(g, shampoo_beta_, 1 / static_cast<double>(g.size(2)));
    bases.right.observe(g.transposed(), shampoo_beta_, 1 / static_cast<double>(g.size(1)));
    bases.reset();
    bases.decompose();
    fill(l.values, init_factor_);
    fill(r.values, init_factor_);
  }

  // Replaces the region's gradient by its direction.
  void precondition(MatrixBatch& batch, const BlockRegion& region, const Bases& bases, const Spectrum& l,
                    const Spectrum& r) const {
    // The statistics need both half rotations, so Z takes one more matmul, on the shorter side.
    const Tensor g = region.gather(batch.grad());
    const Tensor x = product(g, bases.right.q);
    const Tensor y = product(bases.left.q.transposed(), g);
    const Tensor z = g.size(1) < g.size(2) ? product(bases.left.q.transposed(), x) : product(y, bases.right.q);
    bases.left.observe(r.whitened(x), shampoo_beta_);
    bases.right.observe(l.whitened(y).transposed(), shampoo_beta_);
    const Tensor l_sample = r.sample_for_other(z);
    const Tensor r_sample = l.sample_for_other(z);

    const Tensor m = region.gather(batch.slot("m"));
    if (soap_) {
      const Tensor v = region.gather(batch.slot("v"));
      for_each(adam_, z, m, v);
      region.scatter(batch.slot("v"), v);
    } else {
      for_each(RotatedShampoo{adam_.beta1, adam_.eps, adam_.limit}, z, m, l.mapped(Root{}), r.mapped(Root{}));
    }
    region.scatter(batch.grad(), bases.rotate_back(z));

    l.observe(l_sample, shampoo_beta_);
    r.observe(r_sample, shampoo_beta_);
    if ((batch.t() - 1) % frequency_ == 0) bases.refresh(m);
    region.scatter(batch.slot("m"), m);
  }

  bool soap_;
  RotatedAdam adam_{.beta1 = 0.9, .beta2 = 0.98};
  double shampoo_beta_ = 0;
  int64_t frequency_ = 10;
  float init_factor_ = 0.1f;
  Blocking blocking_{.max_precond_dim = std::numeric_limits<int64_t>::max()};  // both sides are always active
};

RuleInfo kl_rule(bool soap, const char* name, const char* summary) {
  return {.name = name,
          .summary = summary,
          .make = [soap] { return std::make_unique<KlRule>(soap); },
          .lr = 1e-4,
          .weight_decay = 0.01,
          .fallback_roles = {Role::embedding, Role::head, Role::norm, Role::bias},
          .matrices_only = true};
}

}  // namespace

RuleInfo kl_shampoo_rule() { return kl_rule(false, "kl_shampoo", "Shampoo with factors fitted by KL divergence"); }
RuleInfo kl_soap_rule() { return kl_rule(true, "kl_soap", "Adam in the eigenbasis of KL-Shampoo's factors"); }

}  // namespace lathe
