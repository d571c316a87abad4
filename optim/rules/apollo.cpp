// APOLLO (Zhu et al.), as in zhuhanqing/APOLLO: the plain gradient, with each column scaled as Adam would scale a
// random projection of it. For rows < cols (otherwise, squares included, on the transpose):
//
//   every update_proj_gap steps   P = standard normal noise / sqrt(k)           [rows, k], with k = min(rank, rows)
//   R = P' G;   m = ema(m, R);   v = ema(v, R^2);   N = m / (sqrt(v) + eps)
//   S[:, j] = G[:, j] ||N[:, j]|| / (||R[:, j]|| + 1e-8)         scale_type tensor takes the norms of all of N and R
//   limit the growth of ||S||, as in Fira
//   p = (p - lr sqrt(scale bc2) / bc1 S) (1 - lr wd)
//
// So the step follows G, and the momentum only sets its length.
#include "optim/rules/fira.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

class Apollo : public LowRankAdam {
  void read_keys(Section& keys) override {
    LowRankAdam::read_keys(keys);
    keys.read("scale", scale_, kPositive);
    keys.read_enum("scale_type", scale_type_, {"channel", "tensor"});
  }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    std::vector<SlotSpec> specs = LowRankAdam::slots(param);
    specs.push_back(last_norm_slot());
    return specs;
  }

  ProductFlops product_flops(const ParamInfo& param) const override { return {projection_flops(param)}; }

  Tensor projection(MatrixBatch& batch, const Tensor& /*g*/, bool is_due) const override {
    if (!is_due) return batch.read_slot("P");
    Tensor p = batch.slot("P");
    const int64_t k = p.size(2);
    scale_into(p, short_side_first(batch.probe()).sliced(2, 0, k), 1 / std::sqrt(static_cast<float>(k)));
    return p;
  }

  Tensor project_back(const Projected& projected, MatrixBatch& batch) const override {
    scale_as_adam_did(projected, scale_type_, batch);
    return projected.g;
  }

  Direction direction(MatrixBatch& batch) const override {
    Direction step = LowRankAdam::direction(batch);
    step.scale *= std::sqrt(scale_);
    return step;
  }

  float scale_ = 1;
  ScaleType scale_type_ = ScaleType::channel;
};

}  // namespace

RuleInfo apollo_rule() {
  RuleInfo info = galore_rule();
  info.name = "apollo";
  info.summary = "the gradient, scaled by Adam on a random projection";
  info.make = make_rule<Apollo>;
  return info;
}

}  // namespace lathe
