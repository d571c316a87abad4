// A Transformer in virtual stages, for DataParallel. With no cuts there is one, and it gives the bits of Transformer's
// own functions. So do several, since the stream and the router's sums cross a cut as they are.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "model/transformer.h"
#include "runtime/staged_model.h"

namespace lathe {

struct MicroBatch {
  Tensor tokens;
  Tensor targets;
};

class TransformerStages : public StagedModel {
 public:
  // Which function of the Transformer to compute. The last two report only their result, as "loss".
  // A measured objective also reports Objective::max_logits and Objective::stream_squares.
  enum class Goal : uint8_t { objective, measured_objective, loss, token_losses };

  // `cuts` are as in model/cuts.h. Every stage asks `data` for its micro-batches, perhaps more than once.
  TransformerStages(const Transformer& model, std::vector<int64_t> cuts, Goal goal,
                    std::function<MicroBatch(int64_t)> data)
      : model_(model), cuts_(std::move(cuts)), goal_(goal), data_(std::move(data)) {}

  std::vector<Tensor> empty_inputs(int virtual_stage, int64_t micro_batch) const override;
  StageResult forward(int virtual_stage, int64_t micro_batch, const std::vector<Tensor>& inputs,
                      ExpertExchange& experts) const override;

 private:
  bool is_training() const { return goal_ == Goal::objective || goal_ == Goal::measured_objective; }

  const Transformer& model_;
  std::vector<int64_t> cuts_;
  Goal goal_;
  std::function<MicroBatch(int64_t)> data_;
};

}  // namespace lathe
