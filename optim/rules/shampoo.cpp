// Shampoo (Gupta et al.), as in Meta's distributed_shampoo: the momentum between inverse roots of the gradient's row
// and column statistics. Per preconditioner block, norms included:
//
//   L = ema(L, G G'),  R = ema(R, G' G);   m = ema(m, G);   M = m / bc1
//   A = Adam's direction if graft_type is adam, else M
//   every precondition_frequency steps:   PL = (L / its bias correction + shampoo_eps)^-exponent;   PR likewise
//   u = A until then, and afterwards PL M PR, which unless graft_type is none takes the norm of A
//
// An inactive side's P is the identity, and the other side's exponent doubles.
#include "optim/matrix/eigenbasis.h"
#include "optim/rules/adam.h"
#include "runtime/for_each.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// x comes in as the gradient, and leaves as M.
struct AdamDirection {
  AdamMoments moments;
  LATHE_HOST_DEVICE void operator()(float& a, float& x, float& m, float& v) const {
    a = moments.adam(x, m, v);
    x = m * moments.inverse_bc1;
  }
};

// Rounding can leave eigenvalues below zero. All are then raised by as much as the lowest lacks.
struct NegatedToPower {
  float eps;
  float power;
  LATHE_HOST_DEVICE void operator()(float& negated, float largest_negated) const {
    negated = powf(larger(largest_negated, 0) - negated + eps, power);
  }
};

struct TakeNorm {
  LATHE_HOST_DEVICE void operator()(float& u, float u_squares, float a_squares) const {
    u *= sqrtf(a_squares) / (sqrtf(u_squares) + 1e-16f);
  }
};

Tensor squared_norm(const Tensor& x) { return reduced(x, Reduction::sum_squares, 1, 2); }

class Shampoo : public MatrixRule {
  enum class Graft : uint8_t { adam, sgd, none };

  void read_keys(Section& keys) override {
    adam_.read_keys(keys);
    shampoo_beta_ = adam_.beta2;
    shampoo_beta_.read(keys, "shampoo_beta");
    if (!keys.has("shampoo_beta")) shampoo_beta_ = adam_.beta2;  // with its schedule, for the bias correction
    keys.read("shampoo_eps", shampoo_eps_, kPositive);
    keys.read("exponent", exponent_, {0, 1, false, true});
    keys.read_enum("graft_type", graft_, {"adam", "sgd", "none"});
    keys.read("precondition_frequency", frequency_, kPositive);
    blocking_.read_keys(keys);
  }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    std::vector<SlotSpec> specs{slot_like(param, "m")};
    if (graft_ == Graft::adam) specs.push_back(slot_like(param, "v", SlotKind::non_negative));
    for (const BlockRegion& region : blocking_.regions(param)) Bases::add_slots(specs, region, "P");
    return specs;
  }

  Direction direction(MatrixBatch& batch) const override {
    const Tensor& x = batch.grad();  // the gradient, then M, then u
    const std::vector<BlockRegion> regions = blocking_.regions(batch.shape());
    for (const BlockRegion& region : regions) {
      const Bases roots(batch, region, "shampoo", "P");
      roots.observe(region.gather(x), shampoo_beta_.beta());
      if (batch.t() % frequency_ != 0) continue;
      const float exponent = region.rows.active && region.cols.active ? exponent_ : 2 * exponent_;
      take_inverse_root(roots.left, exponent, batch.t());
      take_inverse_root(roots.right, exponent, batch.t());
    }

    const Tensor a = advance_moments(batch);
    if (batch.t() < frequency_) return {a};
    for (const BlockRegion& region : regions) {
      const Tensor u = Bases(batch, region, "shampoo", "P").rotate_back(region.gather(x));  // PR is symmetric
      if (graft_ != Graft::none) for_each(TakeNorm{}, u, squared_norm(u), squared_norm(region.gather(a)));
      region.scatter(x, u);
    }
    return {x};
  }

  Cycle cycle() const override { return {frequency_, frequency_ == 1 ? 2 : frequency_, "refresh"}; }

  ProductFlops product_flops(const ParamInfo& param) const override {
    const auto [applying, squaring] = blocking_.volumes(param);
    return {3 * applying, 3 * squaring};
  }

  // Replaces the gradient by M, and returns A.
  Tensor advance_moments(MatrixBatch& batch) const {
    AdamMoments moments = adam_;
    moments.begin_step(batch.t());
    const Tensor& x = batch.grad();
    const Tensor m = batch.slot("m");
    if (graft_ != Graft::adam) {
      for_each(moments.beta1, m, x);
      scale_into(x, m, moments.inverse_bc1);
      return x;
    }
    Tensor a = empty_like(x);
    for_each(AdamDirection{moments}, a, x, m, batch.slot("v"));
    return a;
  }

  // P = H H', with H = Q diag(w)^(-exponent / 2), which makes it a symmetric product.
  void take_inverse_root(const Basis& root, float exponent, int64_t t) const {
    if (!root.q) return;
    const Basis eigen{root.statistic, empty_like(root.q), root.rule};
    eigen.reset();
    eigen.decompose();
    const Tensor w = eigen.eigenvalues();
    scale_into(w, w, static_cast<float>(-1 / shampoo_beta_.correction(t)));
    for_each(NegatedToPower{shampoo_eps_, -exponent / 2}, w, reduced(w, Reduction::max, 2));
    multiply_into(eigen.q, eigen.q, w);
    matmul_into(root.q, eigen.q, eigen.q.transposed(), {.symmetric = true});
  }

  AdamMoments adam_;
  Ema shampoo_beta_ = 0;
  float shampoo_eps_ = 1e-12f;
  float exponent_ = 0.25f;
  Graft graft_ = Graft::adam;
  int64_t frequency_ = 10;
  Blocking blocking_{.max_precond_dim = 10000};
};

}  // namespace

RuleInfo shampoo_rule() {
  return {.name = "shampoo",
          .summary = "momentum between inverse roots of its row and column statistics",
          .make = make_rule<Shampoo>,
          .lr = 1e-3,
          .fallback_roles = {Role::embedding, Role::head, Role::norm, Role::bias},
          .matrices_only = true};
}

}  // namespace lathe
