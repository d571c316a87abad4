// GaLore (Zhao et al.), as in jiaweizzhao/GaLore: Adam on a low-rank projection of the gradient. For rows < cols
// (otherwise, squares included, on the transpose):
//
//   every update_proj_gap steps   P = G's leading `rank` left singular vectors
//   R = P' G;   m = ema(m, R);   v = ema(v, R^2);   N = m / (sqrt(v) + eps)
//   p = (p - lr sqrt(bc2) / bc1 alpha P N) (1 - lr wd)
//
// m and v outlive P, so its columns' signs matter, and solvers differ in them. Our rule: a column's entry of largest
// magnitude is positive.
//
// A zero gradient, as of an idle expert, has no singular vectors. It leaves P as it is, and a matrix without a P gets
// one from its first gradient that is not zero.
#include "optim/rules/galore.h"

#include <algorithm>
#include <vector>

#include "optim/matrix/selection.h"
#include "runtime/for_each.h"
#include "runtime/linalg.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

struct Moments {
  Ema beta1;
  Ema beta2;
  float eps;

  LATHE_HOST_DEVICE void operator()(float& n, float& m, float& v, float r) const {
    beta1(m, r);
    beta2(v, r * r);
    n = m / (sqrtf(v) + eps);
  }
};

struct FlipIfNegative {
  LATHE_HOST_DEVICE void operator()(float& out, float x, float pivot) const { out = pivot < 0 ? -x : x; }
};

// G's left singular vectors are the eigenvectors of G G'.
void refresh_projection(const Tensor& p, const Tensor& g) {
  const Tensor scaled = scaled_to_unit_max(g);
  const Tensor gram = product(scaled, scaled.transposed(), {.symmetric = true});
  const Tensor vectors = empty_like(gram);
  const Tensor leading = vectors.sliced(2, 0, p.size(2));
  copy_into(leading, p);  // what a failure would leave
  eigenvectors_into(vectors, gram, "the low-rank projection");

  const Tensor pivots = mask_of_largest(leading, 1);
  multiply_into(pivots, pivots, leading);
  for_each(FlipIfNegative{}, p, leading, reduced(pivots, Reduction::sum, 1));
}

struct NeedsProjection {
  bool is_due;
  LATHE_HOST_DEVICE void operator()(float& needs, float largest_g, float largest_p) const {
    needs = largest_g > 0 && (is_due || largest_p == 0) ? 1 : 0;
  }
};

}  // namespace

void LowRankAdam::read_keys(Section& keys) {
  beta1_.read(keys, "beta1");
  beta2_.read(keys, "beta2");
  keys.read("eps", eps_, kPositive);
  keys.read("rank", rank_, kPositive);
  keys.read("update_proj_gap", update_proj_gap_, kPositive);
}

std::vector<SlotSpec> LowRankAdam::slots(const ParamInfo& param) const {
  const int64_t shorter = std::min(param.rows(), param.cols());
  const int64_t longer = std::max(param.rows(), param.cols());
  const int64_t k = std::min(rank_, shorter);
  return {{"P", SlotKind::signed_values, {shorter, k}},
          {"m", SlotKind::signed_values, {k, longer}},
          {"v", SlotKind::non_negative, {k, longer}}};
}

Direction LowRankAdam::direction(MatrixBatch& batch) const {
  const Tensor g = contiguous(short_side_first(batch.grad()));
  const Tensor p = projection(batch, g, (batch.t() - 1) % update_proj_gap_ == 0);

  const Tensor r = product(p.transposed(), g);
  const Tensor n = empty_like(r);
  for_each(Moments{beta1_, beta2_, eps_}, n, batch.slot("m"), batch.slot("v"), r);
  const Tensor u = project_back({g, p, r, n}, batch);
  const double correction = std::sqrt(beta2_.correction(batch.t())) / beta1_.correction(batch.t());
  const bool transposed = batch.shape().rows() >= batch.shape().cols();
  return {transposed ? u.transposed() : u, static_cast<float>(correction), Decay::after_step};
}

double LowRankAdam::projection_flops(const ParamInfo& param) const {
  return 2 * static_cast<double>(param.unit_size()) *
         static_cast<double>(std::min({rank_, param.rows(), param.cols()}));
}

void Galore::read_keys(Section& keys) {
  LowRankAdam::read_keys(keys);
  keys.read("alpha", alpha_, kPositive);
}

// Waits for the device, to learn which matrices need a new one.
Tensor Galore::projection(MatrixBatch& batch, const Tensor& g, bool is_due) const {
  Tensor p = batch.read_slot("P");
  const Tensor flags = reduced(g, Reduction::max_abs, 1, 2);
  for_each(NeedsProjection{is_due}, flags, flags, reduced(p, Reduction::max_abs, 1, 2));
  const std::vector<float> needs = flags.to_floats();
  for (auto first = needs.begin(); (first = std::find(first, needs.end(), 1.0f)) != needs.end();) {
    const auto last = std::find(first, needs.end(), 0.0f);
    const int64_t begin = first - needs.begin();
    const int64_t end = last - needs.begin();
    refresh_projection(p.sliced(0, begin, end), g.sliced(0, begin, end));
    batch.store_slot("P", p, begin, end);
    first = last;
  }
  return p;
}

ProductFlops Galore::product_flops(const ParamInfo& param) const {
  const int64_t shorter = std::min(param.rows(), param.cols());
  return {2 * projection_flops(param), static_cast<double>(param.unit_size()) * static_cast<double>(shorter)};
}

Tensor Galore::project_back(const Projected& projected, MatrixBatch& /*batch*/) const {
  matmul_into(projected.g, projected.p, projected.n, {.alpha = alpha_});
  return projected.g;
}

RuleInfo galore_rule() {
  return {.name = "galore",
          .summary = "Adam on a low-rank projection of the gradient",
          .make = make_rule<Galore>,
          .lr = 0.01,
          .weight_decay = 0,
          .fallback_roles = {Role::embedding, Role::head, Role::norm, Role::bias},
          .matrices_only = true};
}

}  // namespace lathe
