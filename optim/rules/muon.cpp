// Muon (Jordan et al.), as in KellerJordan/Muon: momentum with its singular values all pushed towards 1, so that
// rare directions move as far as dominant ones.
//
//   m = momentum m + (1 - momentum) g
//   x = nesterov ? momentum m + (1 - momentum) g : m
//   p = p - lr (scale NewtonSchulz(x) + wd p)
//
// It is for hidden matrices. Embeddings, the head and all vectors go to the fallback.
#include "optim/rules/muon.h"

#include "runtime/for_each.h"

namespace lathe {
namespace {

struct Momentum {
  Ema average;
  bool nesterov;

  // x comes in as the gradient.
  LATHE_HOST_DEVICE void operator()(float& m, float& x) const {
    average(m, x);
    x = nesterov ? average.blend(m, x) : m;
  }
};

}  // namespace

void Muon::read_keys(Section& keys) {
  momentum_.read(keys, "momentum");
  keys.read("nesterov", nesterov_);
  orthogonalize_.read_keys(keys);
}

// match_adamw exists so that one learning rate serves both rules.
std::optional<double> fallback_lr_under(NewtonSchulz::Scale scale) {
  return scale == NewtonSchulz::Scale::match_adamw ? std::nullopt : std::optional(6e-4);
}

TransferTraits transfer_under(NewtonSchulz::Scale scale) {
  using Length = TransferTraits::Length;
  if (scale == NewtonSchulz::Scale::keller) return {Length::keller};
  return {scale == NewtonSchulz::Scale::spectral ? Length::spectral : Length::match_adamw};
}

Direction Muon::direction(MatrixBatch& batch) const {
  const Tensor& x = batch.grad();
  for_each(Momentum{momentum_, nesterov_}, batch.slot("m"), x);
  prepare(x);
  return {orthogonalize_(x, batch), orthogonalize_.scale(batch.shape())};
}

RuleInfo muon_rule() {
  return {.name = "muon",
          .summary = "orthogonalized momentum",
          .make = make_rule<SpectralMuon>,
          .lr = 0.02,
          .weight_decay = 0,
          .fallback_roles = {Role::embedding, Role::head, Role::norm, Role::bias},
          .matrices_only = true,
          .alias = "muonw"};
}

}  // namespace lathe
