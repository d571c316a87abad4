// Fira (Chen et al.), as in xichen-fy/Fira: GaLore, plus the part of the gradient that the projection drops, with each
// column scaled as Adam scaled its projection.
//
//   S = G - alpha P R                                      P, R and N as in GaLore
//   S[:, j] = S[:, j] ||N[:, j]|| / (||R[:, j]|| + 1e-8)
//   S = S / max(1, ||S|| / (s_prev + 1e-8) / 1.01)         its norm may grow by 1% a step;  then s_prev = ||S||
//   U = alpha P N + S
//
// We skip the limit whenever s_prev = 0, not only at step 1. Otherwise one all-zero gradient (an idle expert) would
// pin ||S|| near 1e-8 for thousands of steps.
#include "optim/rules/fira.h"

#include "runtime/for_each.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

struct RatioOfNorms {
  LATHE_HOST_DEVICE void operator()(float& factor, float n_squares, float r_squares) const {
    factor = sqrtf(n_squares) / (sqrtf(r_squares) + 1e-8f);
  }
};

struct LimitGrowth {
  LATHE_HOST_DEVICE void operator()(float& factor, float& s_prev, float squares) const {
    const float norm = sqrtf(squares);
    const float allowed = 1.01f * (s_prev + 1e-8f);
    const bool limited = s_prev > 0 && norm > allowed;
    factor = limited ? allowed / norm : 1;
    s_prev = limited ? allowed : norm;
  }
};

class Fira : public Galore {
  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    std::vector<SlotSpec> specs = Galore::slots(param);
    specs.push_back(last_norm_slot());
    return specs;
  }

  ProductFlops product_flops(const ParamInfo& param) const override {
    ProductFlops flops = Galore::product_flops(param);
    flops.every_step *= 1.5;  // three matmuls of one size, to GaLore's two
    return flops;
  }

  Tensor project_back(const Projected& projected, MatrixBatch& batch) const override {
    const auto& [s, p, r, n] = projected;  // S takes G's place
    matmul_into(s, p, r, {.alpha = -alpha(), .beta = 1});
    scale_as_adam_did(projected, ScaleType::channel, batch);
    matmul_into(s, p, n, {.alpha = alpha(), .beta = 1});
    return s;
  }
};

}  // namespace

void scale_as_adam_did(const Projected& projected, ScaleType type, MatrixBatch& batch) {
  const Tensor& s = projected.g;
  const int last = type == ScaleType::channel ? 1 : 2;
  const Tensor ratios = reduced(projected.n, Reduction::sum_squares, 1, last);
  for_each(RatioOfNorms{}, ratios, ratios, reduced(projected.r, Reduction::sum_squares, 1, last));
  multiply_into(s, s, ratios);

  const Tensor limit = reduced(s, Reduction::sum_squares, 1, 2);
  for_each(LimitGrowth{}, limit, batch.slot("s_prev"), limit);
  multiply_into(s, s, limit);
  batch.report("limiter_factor", limit);
}

RuleInfo fira_rule() {
  RuleInfo info = galore_rule();
  info.name = "fira";
  info.summary = "GaLore plus the scaled residual, for full-rank steps";
  info.make = make_rule<Fira>;
  return info;
}

}  // namespace lathe
