// What training minimizes, and what is reported of it. With n = tokens, f = counts / n and p = probabilities / n:
//
//   balance = E sum over e of f[e] p[e]                  K when the load is even (Switch, arXiv:2101.03961)
//   z       = the mean of log(sum(exp(logits)))^2        (ST-MoE, arXiv:2202.08906)
//   total   = cross_entropy + aux_loss balance + z_loss z
//
// The balance is the mean over layers and sequences, each taken alone. With AuxScope::micro_batch it is taken once,
// over the tokens of all of them together.
#pragma once

#include <cstdint>
#include <vector>

#include "model/moe.h"
#include "runtime/statistics.h"

namespace lathe {

// Of one micro-batch. All are fp32, and all but `counts` scalars.
struct Objective {
  Tensor total;  // the one to differentiate
  Tensor cross_entropy;
  // Absent in a dense model. The two terms are not weighted.
  Tensor balance{};
  Tensor z{};
  Tensor counts{};  // [layers with experts, E]: the tokens that each expert got

  // All but the total: "loss" is the cross-entropy, and the others have their names.
  MicroBatchReport report() const;
};

// `layers` has a summary for each layer with experts, of sequences of `length` tokens.
Objective add_auxiliary_losses(const Tensor& cross_entropy, const std::vector<RouterSummary>& layers, int64_t length,
                               const MoeConfig& config);

// Of a whole step: the means of the losses, and the sums of the counts.
struct StepSummary {
  double cross_entropy = 0;
  double balance = 0;
  double z = 0;
  std::vector<std::vector<int64_t>> load;  // [layers with experts][E]

  // The busiest expert's tokens over its layer's mean, in the worst layer: from 1 to E / K.
  double max_load() const;
};

// From the micro-batches' Objective::report().
StepSummary summarize_step(const Statistics& statistics, const ModelConfig& config);

}  // namespace lathe
