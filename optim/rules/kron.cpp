// PSGD with Kronecker factors (Li), as in Levanter and evanatyourservice/kron_torch: it learns a preconditioner
// Q' Q that whitens the momentum, by gradient descent on Q itself. Per preconditioner block, with M = m / bc1:
//
//   fit, on a schedule   V = standard normal noise;   D = M + 2^-11.5 mean(|M|) V
//                        A = QL D QR';   B = inverse(QL') V inverse(QR);   both factors step towards A A' = B B'
//   U = QL' QL M QR' QR
//   p = p - lr (U / max(1, rms(U) / 1.1) + wd p)
//
// A factor is upper triangular on an active side longer than 1, and diagonal otherwise. A vector has QL alone.
//
// One guard is ours: a block with max|M| < 1e-8 and max|QL| max|QR| > 1e4 is not fitted. Otherwise the factors of a
// parameter that gets no gradient grow until they overflow. `guards: false` removes it.
#include <algorithm>

#include "optim/matrix/blocks.h"
#include "optim/matrix/kron_factor.h"
#include "optim/matrix_rule.h"
#include "runtime/for_each.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// Fits at every step at first, then ever more rarely, down to a share of update_prob.
struct FitSchedule {
  double update_prob = 0.05;
  int64_t flat_start = 500;

  // Both counters are functions of the step alone, so they are replayed after a resume rather than saved.
  int64_t t = 0;
  int64_t steps_since_fit = 0;
  int64_t fits = 0;

  void advance_to(int64_t step) {
    if (step < t || t < flat_start) {
      t = fits = std::min(step, flat_start);
      steps_since_fit = 0;
    }
    while (t < step) {
      const double probability = std::clamp(std::exp(-0.001 * static_cast<double>(++t - flat_start)), update_prob, 1.0);
      if (static_cast<double>(++steps_since_fit) < 1 / probability) continue;
      steps_since_fit = 0;
      ++fits;
    }
  }
};

struct Normalize {
  LATHE_HOST_DEVICE void operator()(float& g, float squares) const { g /= sqrtf(squares) + 1e-16f; }
};

// x comes in as the gradient, and leaves as M.
struct Momentum {
  Ema beta1;
  float inverse_bc1;
  LATHE_HOST_DEVICE void operator()(float& m, float& x) const {
    beta1(m, x);
    x = m * inverse_bc1;
  }
};

struct Damp {
  float per_element;  // 2^-11.5 / the unit's size
  LATHE_HOST_DEVICE void operator()(float& d, float m, float v, float sum_abs) const {
    d = m + per_element * sum_abs * v;
  }
};

// Evens out the two factors' sizes, which leaves their product as it is.
struct Balance {
  LATHE_HOST_DEVICE void operator()(float& q, float own_largest, float other_largest) const {
    q *= sqrtf(other_largest / own_largest);
  }
};

struct GuardedLr {
  float lr;
  bool guards;
  LATHE_HOST_DEVICE void operator()(float& out, float largest_m, float largest_q) const {
    out = guards && largest_m < 1e-8f && largest_q > 1e4f ? 0 : lr;
  }
};

// A fit depends only on the ratio of A to B. Scaling both keeps their squares from overflowing.
struct Shrink {
  LATHE_HOST_DEVICE void operator()(float& a, float& b, float largest_a, float largest_b) const {
    const float factor = 1 / larger(larger(largest_a, largest_b), 1);
    a *= factor;
    b *= factor;
  }
};

struct LimitRms {
  float size;
  LATHE_HOST_DEVICE void operator()(float& u, float squares) const { u /= larger(1, sqrtf(squares / size) / 1.1f); }
};

Tensor largest(const Tensor& x) { return reduced(x, Reduction::max_abs, 1, 2); }

// The slots of a region's factors: QL, and for a matrix QR.
std::vector<SlotSpec> factor_slots(const ParamInfo& param, const BlockRegion& region) {
  const int64_t rows = region.rows.size;
  const int64_t cols = region.cols.size;
  std::vector<SlotSpec> specs{
      {"QL" + region.suffix, SlotKind::fp32_only, {region.blocks(), rows, region.rows.active ? rows : 1}}};
  if (param.is_matrix()) {
    specs.push_back(
        {"QR" + region.suffix, SlotKind::fp32_only, {region.blocks(), region.cols.active ? cols : 1, cols}});
  }
  return specs;
}

std::vector<KronFactor> factors_of(MatrixBatch& batch, const BlockRegion& region) {
  std::vector<KronFactor> factors;
  for (const SlotSpec& spec : factor_slots(batch.shape(), region)) {
    const bool left = factors.empty();
    const bool triangular =
        left ? region.rows.active && batch.shape().rows() > 1 : region.cols.active && batch.shape().cols() > 1;
    factors.push_back(
        {batch.slot(spec.name).reshaped(spec.shape.with(0, -1)), left ? Side::left : Side::right, triangular});
  }
  return factors;
}

class Kron : public MatrixRule {
  void read_keys(Section& keys) override {
    beta1_.read(keys, "beta1");
    keys.read("precond_lr", precond_lr_, {0, 1, true, false});
    keys.read("precond_init_scale", init_scale_, kPositive);
    blocking_.read_keys(keys);
    if (has_schedule(keys, "update_prob")) {
      keys.reject("update_prob", "is the end of Kron's own schedule of fits; give one number");
    }
    keys.read("update_prob", schedule_.update_prob, {0, 1, false, true});
    keys.read("update_prob_flat_start", schedule_.flat_start, kNonNegative);
    keys.read("normalize_grads", normalize_grads_);
    keys.read("guards", guards_);
  }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    std::vector<SlotSpec> specs{slot_like(param, "m")};
    for (const BlockRegion& region : blocking_.regions(param)) {
      for (SlotSpec& spec : factor_slots(param, region)) specs.push_back(std::move(spec));
    }
    return specs;
  }

  Direction direction(MatrixBatch& batch) const override {
    const Tensor& x = batch.grad();  // the gradient, then M, then U
    const auto size = static_cast<float>(batch.shape().unit_size());
    if (normalize_grads_) for_each(Normalize{}, x, reduced(x, Reduction::sum_squares, 1, 2));
    for_each(Momentum{beta1_, static_cast<float>(1 / beta1_.correction(batch.t()))}, batch.slot("m"), x);

    schedule_.advance_to(batch.t());
    const Tensor noise = schedule_.steps_since_fit == 0 ? batch.probe() : Tensor();
    const Tensor damped = noise ? empty_like(x) : Tensor();
    if (noise) for_each(Damp{3.4526698e-4f / size}, damped, x, noise, reduced(x, Reduction::sum_abs, 1, 2));

    for (const BlockRegion& region : blocking_.regions(batch.shape())) {
      const std::vector<KronFactor> factors = factors_of(batch, region);
      if (batch.t() == 1) {
        for (const KronFactor& factor : factors)
          factor.reset(factors.size() == 2 ? std::sqrt(init_scale_) : init_scale_);
      }
      Tensor u = region.gather(x);
      if (noise) fit(factors, u, region.gather(damped), region.gather(noise));
      for (const KronFactor& factor : factors) u = factor.transposed_times(factor.times(u));
      region.scatter(x, u);
    }
    for_each(LimitRms{size}, x, reduced(x, Reduction::sum_squares, 1, 2));
    return {x};
  }

  // The period is that of the schedule's end. Its first gap comes right after the flat start.
  Cycle cycle() const override {
    return {static_cast<int64_t>(std::min(std::ceil(1 / schedule_.update_prob), 1e18)), schedule_.flat_start + 2,
            "fit"};
  }

  ProductFlops product_flops(const ParamInfo& param) const override {
    const auto [applying, squaring] = blocking_.volumes(param);
    return {2 * applying, 4 * applying + squaring / 3};
  }

  // a comes in as D, and b as V.
  void fit(const std::vector<KronFactor>& factors, const Tensor& m, Tensor a, const Tensor& b) const {
    const Tensor largest_q = largest(factors[0].q);
    if (factors.size() == 2) {
      const Tensor largest_right = largest(factors[1].q);
      if (schedule_.fits % 100 == 0) {
        for_each(Balance{}, factors[0].q, largest_q, largest_right);
        for_each(Balance{}, factors[1].q, largest_right, largest_q);
      }
      multiply_into(largest_q, largest_q, largest_right);
    }
    const Tensor lr = empty_like(largest_q);
    for_each(GuardedLr{precond_lr_, guards_}, lr, largest(m), largest_q);

    for (const KronFactor& factor : factors) {
      a = factor.times(a);
      factor.solve(b);
    }
    for_each(Shrink{}, a, b, largest(a), largest(b));
    for (const KronFactor& factor : factors) factor.fit(a, b, lr);
  }

  Ema beta1_ = 0.9;
  float precond_lr_ = 0.1f;
  float init_scale_ = 1;
  bool normalize_grads_ = false;
  bool guards_ = true;
  Blocking blocking_{.max_precond_dim = 8192};
  mutable FitSchedule schedule_;
};

}  // namespace

RuleInfo kron_rule() {
  return {.name = "kron",
          .summary = "PSGD: momentum whitened by learned Kronecker factors",
          .make = make_rule<Kron>,
          .lr = 3e-4};
}

}  // namespace lathe
