// Declared here because Fira and APOLLO build on them. The maths is in galore.cpp.
#pragma once

#include "optim/matrix_rule.h"

namespace lathe {

// With the shorter side first: g [n, short, long], p [n, short, k], and r and n [n, k, long].
struct Projected {
  Tensor g, p, r, n;
};

// Adam on R = P' G. A rule says where P comes from, and what step it makes of the result.
class LowRankAdam : public MatrixRule {
 public:
  void read_keys(Section& keys) override;
  std::vector<SlotSpec> slots(const ParamInfo& param) const override;
  Direction direction(MatrixBatch& batch) const override;
  Cycle cycle() const override { return {update_proj_gap_, update_proj_gap_ + 1, "new projection"}; }

 protected:
  // This step's P, which is kept in the slot of that name.
  virtual Tensor projection(MatrixBatch& batch, const Tensor& g, bool is_due) const = 0;
  // U, shaped like g, which it may overwrite.
  virtual Tensor project_back(const Projected& projected, MatrixBatch& batch) const = 0;

  // A view of x [n, rows, cols]. A square is transposed too.
  static Tensor short_side_first(const Tensor& x) { return x.size(1) < x.size(2) ? x : x.transposed(); }
  // Of one matmul with P.
  double projection_flops(const ParamInfo& param) const;

 private:
  Ema beta1_ = 0.9;
  Ema beta2_ = 0.999;
  float eps_ = 1e-6f;
  int64_t rank_ = 128;
  int64_t update_proj_gap_ = 200;
};

class Galore : public LowRankAdam {
 public:
  void read_keys(Section& keys) override;
  ProductFlops product_flops(const ParamInfo& param) const override;

 protected:
  Tensor projection(MatrixBatch& batch, const Tensor& g, bool is_due) const override;
  Tensor project_back(const Projected& projected, MatrixBatch& batch) const override;
  float alpha() const { return alpha_; }

 private:
  float alpha_ = 0.25f;
};

RuleInfo galore_rule();

}  // namespace lathe
