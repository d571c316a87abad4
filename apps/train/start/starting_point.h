#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "apps/train/start/init_from.h"
#include "apps/train/start/resume.h"

namespace lathe {

// What a run starts from. That is the first of these that exists: its own last checkpoint, the checkpoint of
// train.resume_from, the weights of model.init_from, and random weights.
class StartingPoint {
 public:
  // Collective. With `restart` it ignores what the folder holds. The configuration and communicator must outlive it.
  StartingPoint(RunConfig& config, const RunFolder& folder, bool restart, Communicator& world);

  bool resumes() const { return resumes_; }
  // The checkpoint that this start branches from, if any.
  const std::optional<std::filesystem::path>& parent() const { return parent_; }
  // The precision of the checkpoint's run; `automatic` without a checkpoint. Ask before load().
  PrecisionChoice precision() const;

  // Checks that the run may start here, and adjusts the configuration and the data order to continue from here.
  void settle(RunData& data, bool force);
  // These follow settle(). The changes are against the earlier run or the parent, as "key: old -> new".
  const RunPosition& position() const { return position_; }
  const std::vector<std::string>& changes() const { return changes_; }

  // Checks model.init_from's files against the model, if they will be read.
  void check_weights(const Registry& registry);
  // Collective. Sets the weights and the optimizer's state, and says where they came from. It then closes the files,
  // since a pruned checkpoint keeps its disk space while it is open.
  void load(Weights& weights, Optimizer& optimizer);

 private:
  void check_tokenizer() const;
  void restore(Weights& weights, Optimizer& optimizer) const;

  RunConfig& config_;
  Communicator& world_;
  std::optional<EarlierRun> unsaved_;  // a run in the folder that ended before its first checkpoint
  std::optional<EarlierRun> source_;   // the run with the checkpoint: this one, or the parent
  std::optional<HfWeights> imported_;
  bool resumes_ = false;
  std::optional<std::filesystem::path> parent_;
  std::optional<std::string> why_afresh_;  // set if this start branches without its parent's optimizer state
  RunPosition position_;
  std::vector<std::string> changes_;
};

}  // namespace lathe
