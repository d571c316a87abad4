#pragma once

#include "optim/matrix/newton_schulz.h"
#include "optim/matrix_rule.h"
#include "optim/transfer.h"

namespace lathe {

// The default for fallback.lr, under a rule that has this update_scale.
std::optional<double> fallback_lr_under(NewtonSchulz::Scale scale);
// Of a rule whose step is an orthogonal matrix times this update_scale.
TransferTraits transfer_under(NewtonSchulz::Scale scale);

// Declared here because NorMuon and AdaMuon build on it. The maths is in muon.cpp.
class Muon : public MatrixRule {
 public:
  explicit Muon(NewtonSchulz::Scale scale = NewtonSchulz::Scale::keller) : orthogonalize_{.update_scale = scale} {}

  void read_keys(Section& keys) override;
  std::optional<double> fallback_lr() const override { return fallback_lr_under(orthogonalize_.update_scale); }
  std::vector<SlotSpec> slots(const ParamInfo& param) const override { return {slot_like(param, "m")}; }
  Direction direction(MatrixBatch& batch) const override;
  ProductFlops product_flops(const ParamInfo& param) const override { return orthogonalize_.flops(param); }
  DType matmul_type(const Device& device, DType compute) const override { return orthogonalize_.type(device, compute); }

 protected:
  // May change x before it is orthogonalized.
  virtual void prepare(const Tensor& /*x*/) const {}
  const Ema& momentum() const { return momentum_; }
  NewtonSchulz::Scale update_scale() const { return orthogonalize_.update_scale; }

 private:
  Ema momentum_ = 0.95;
  bool nesterov_ = true;
  NewtonSchulz orthogonalize_;
};

// With the spectral rule of transfer.h, which need not hold for every rule that builds on Muon.
class SpectralMuon : public Muon, public Transfers {
  TransferTraits transfer_traits() const override { return transfer_under(update_scale()); }
};

RuleInfo muon_rule();

}  // namespace lathe
