#include "model/stages.h"

#include "runtime/profile.h"

namespace lathe {

// The stream, and after a layer with experts the RouterSums.
std::vector<Tensor> TransformerStages::empty_inputs(int virtual_stage, int64_t micro_batch) const {
  const ModelConfig& config = model_.config();
  const Shape tokens = data_(micro_batch).tokens.shape();
  const ParamStore& store = model_.head_.params().weights().store();
  std::vector inputs{Tensor::empty(store.device(), {tokens[0], tokens[1], config.dim}, store.dtype())};
  if (!is_training() || !config.moe || model_.routed_layers_before(cuts_.at(virtual_stage - 1)) == 0) return inputs;
  const int64_t experts = config.moe->experts;
  for (const int64_t width : {experts, experts, int64_t{1}, experts}) {
    inputs.push_back(Tensor::empty(store.device(), {tokens[0], width}));
  }
  return inputs;
}

StageResult TransformerStages::forward(int virtual_stage, int64_t micro_batch, const std::vector<Tensor>& inputs,
                                       ExpertExchange& experts) const {
  const Span span("forward");
  const auto [tokens, targets] = data_(micro_batch);
  ForwardContext context = model_.context_for(tokens);
  context.experts = &experts;
  const bool is_first = virtual_stage == 0;
  const bool is_last = virtual_stage == std::ssize(cuts_);

  Transformer::Carry carry{.stream = is_first ? model_.embedding_(tokens) : inputs.at(0),
                           .is_training = is_training(),
                           .is_measured = goal_ == Goal::measured_objective};
  RouterSums& sums = carry.routing;
  if (inputs.size() > 1) sums = {{inputs[1], inputs[2], inputs[3]}, inputs[4]};
  const int64_t end = is_last ? model_.config().layers : cuts_[virtual_stage];
  for (int64_t layer = is_first ? 0 : cuts_[virtual_stage - 1]; layer < end; ++layer) {
    model_.run(model_.blocks_[layer], carry, context);
  }

  if (!is_last) {
    StageResult result{{carry.stream}, carry.with_reports({}).report().values};
    if (sums.counts) result.outputs = {carry.stream, sums.counts, sums.probabilities, sums.squared_logs, sums.products};
    return result;
  }
  if (carry.is_training) {
    const Objective objective = model_.finish(carry, targets, context);
    return {{objective.total}, objective.report().values};
  }
  const HeadLosses losses = model_.score(carry.stream, targets);
  return {{losses.total}, {{"loss", goal_ == Goal::loss ? losses.total : losses.by_token}}};
}

}  // namespace lathe
