// What training minimizes, and what is reported of it. With n = tokens, f = counts / n and p = probabilities / n:
//
//   balance = E sum over e of f[e] p[e]                  K when the load is even (Switch, arXiv:2101.03961)
//   z       = the mean of log(sum(exp(logits)))^2        (ST-MoE, arXiv:2202.08906)
//   total   = cross_entropy + moe.aux_loss balance + moe.z_loss z + z_loss head_z + mtp.weight mtp
//
// The balance is the mean over layers and sequences, each taken alone. With AuxScope::micro_batch it is taken once,
// over the tokens of all of them together.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/moe.h"
#include "runtime/statistics.h"

namespace lathe {

// Of one micro-batch. All are fp32, and scalars unless they have a shape. A term that the model lacks is absent.
struct Objective {
  Tensor total;  // the one to differentiate
  Tensor cross_entropy;
  // The terms, without their weights.
  Tensor head_z{};  // as z, of the head's logits
  Tensor mtp{};     // the mean of the multi-token layers' cross-entropies
  Tensor balance{};
  Tensor z{};
  Tensor counts{};          // [layers with experts, E]: the tokens that each expert got
  Tensor max_logits{};      // [blocks H], if asked for: each head's largest attention logit
  Tensor stream_squares{};  // [blocks], if asked for: the residual stream's sum of squares after each

  // All but the total: "loss" is the cross-entropy, and the others have their names.
  MicroBatchReport report() const;
};

// The RouterSummary of each layer so far, added up in their order. All are absent before the first.
struct RouterSums : RouterSummary {
  Tensor products{};  // of counts and probabilities

  void add(const RouterSummary& layer);
};

// From the sums over all `layers` with experts, of sequences of `length` tokens.
void add_router_losses(Objective& objective, const RouterSums& sums, int64_t layers, int64_t length,
                       const MoeConfig& config);
// Adds those of one of the model's multi-token `layers`.
void add_multi_token_loss(Objective& objective, const HeadLosses& losses, int64_t layers);

// Of a whole step: the means of the losses, the sums of the counts, and the largest logits.
struct StepSummary {
  double cross_entropy = 0;
  double balance = 0;
  double z = 0;
  std::vector<std::vector<int64_t>> load;  // [layers with experts][E]
  std::optional<double> head_z{};
  std::optional<double> mtp{};
  std::vector<std::vector<float>> max_logits{};  // [blocks][H]

  // The busiest expert's tokens over its layer's mean, in the worst layer: from 1 to E / K.
  double max_load() const;
};

// From the micro-batches' Objective::report().
StepSummary summarize_step(const Statistics& statistics, const ModelConfig& config);

}  // namespace lathe
