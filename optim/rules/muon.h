#pragma once

#include "optim/matrix/newton_schulz.h"
#include "optim/matrix_rule.h"

namespace lathe {

// Declared here because NorMuon builds on it. The maths is in muon.cpp.
class Muon : public MatrixRule {
 public:
  void read_keys(Section& keys) override;
  std::optional<double> fallback_lr() const override;
  std::vector<SlotSpec> slots(const ParamInfo& param) const override { return {slot_like(param, "m")}; }
  Direction direction(MatrixBatch& batch) const override;
  ProductFlops product_flops(const ParamInfo& param) const override { return orthogonalize_.flops(param); }
  DType matmul_type(const Device& device, DType compute) const override { return orthogonalize_.type(device, compute); }

 private:
  Ema momentum_ = 0.95;
  bool nesterov_ = true;
  NewtonSchulz orthogonalize_;
};

RuleInfo muon_rule();

}  // namespace lathe
