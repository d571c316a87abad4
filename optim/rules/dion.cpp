// Dion (Ahn et al.), as in microsoft/dion: one round of power iteration a step follows the momentum's k leading
// singular vectors, and the weights move equally far along each. For rows >= cols (otherwise on the transpose):
//
//   m = m + G                                      a sum
//   P = the orthogonal factor of m Q               [rows, k], with k = ceil(rank_fraction cols); Q starts as noise
//   R = m' P;   m = m - (1 - momentum) P R'        only the part of m that this step uses decays
//   Q[:, j] = R[:, j] / (||R[:, j]|| + eps)
//   p = p - lr (scale P Q' + wd p)
//
// A zero m, as of an expert that has had no tokens, gives no step and leaves Q as it is.
#include <algorithm>

#include "optim/rules/muon.h"
#include "runtime/for_each.h"
#include "runtime/linalg.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

struct NormalizeColumns {
  float eps;

  LATHE_HOST_DEVICE void operator()(float& r, float& q, float column_squares, float largest) const {
    r /= sqrtf(column_squares) + eps;
    q = largest > 0 ? r : q;
  }
};

bool is_wide(const Tensor& x) { return x.size(1) < x.size(2); }
Tensor long_side_first(const Tensor& x) { return is_wide(x) ? x.transposed() : x; }

// long_side_first(out) = P R', with p [n, long, k] and r [n, short, k].
void expand_into(const Tensor& out, const Tensor& p, const Tensor& r, const MatmulOptions& options = {}) {
  matmul_into(out, is_wide(out) ? r : p, (is_wide(out) ? p : r).transposed(), options);
}

class Dion : public MatrixRule, public Transfers {
  void read_keys(Section& keys) override {
    keys.read("momentum", momentum_, kDecayRate);
    keys.read("rank_fraction", rank_fraction_, {.low = 0, .high = 1, .includes_high = true});
    keys.read("eps", eps_, kPositive);
    keys.read_enum("update_scale", update_scale_, {"keller", "match_adamw", "spectral"});
  }

  std::optional<double> fallback_lr() const override { return fallback_lr_under(update_scale_); }
  TransferTraits transfer_traits() const override { return transfer_under(update_scale_); }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    return {slot_like(param, "m"), {"Q", SlotKind::fp32_only, {std::min(param.rows(), param.cols()), rank(param)}}};
  }

  Direction direction(MatrixBatch& batch) const override {
    const Tensor m = batch.slot("m");
    const Tensor q = batch.slot("Q");
    if (batch.t() == 1) copy_into(q, long_side_first(batch.probe()).sliced(1, 0, q.size(2)).transposed());
    add_into(m, m, batch.grad());

    const Tensor power = product(long_side_first(m), q);
    const Tensor p = Tensor::zeros(m.device(), power.shape());  // a failed factorization then gives no step
    orthogonal_factor_into(p, power, "Dion's power iteration");
    const Tensor r = product(long_side_first(m).transposed(), p);
    expand_into(m, p, r, {.alpha = static_cast<float>(momentum_ - 1), .beta = 1});

    for_each(NormalizeColumns{eps_}, r, q, reduced(r, Reduction::sum_squares, 1), reduced(r, Reduction::max_abs, 1, 2));
    expand_into(batch.grad(), p, r);
    return {batch.grad(), NewtonSchulz{.update_scale = update_scale_}.scale(batch.shape())};
  }

  ProductFlops product_flops(const ParamInfo& param) const override {
    return {4 * 2 * static_cast<double>(param.unit_size()) * static_cast<double>(rank(param))};
  }

  int64_t rank(const ParamInfo& param) const {
    return static_cast<int64_t>(std::ceil(rank_fraction_ * static_cast<double>(std::min(param.rows(), param.cols()))));
  }

  double momentum_ = 0.95;
  double rank_fraction_ = 1;
  float eps_ = 1e-8f;
  NewtonSchulz::Scale update_scale_ = NewtonSchulz::Scale::spectral;
};

}  // namespace

RuleInfo dion_rule() {
  return {.name = "dion",
          .summary = "orthogonal steps from a power iteration, of any rank",
          .make = make_rule<Dion>,
          .lr = 0.01,
          .weight_decay = 0.01,
          .fallback_roles = muon_rule().fallback_roles,
          .matrices_only = true};
}

}  // namespace lathe
