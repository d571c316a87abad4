#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "apps/train/start/init_from.h"
#include "apps/train/start/resume.h"

namespace lathe {

// What a run starts from. The first that exists of: its own last checkpoint, that of train.resume_from, the weights of
// model.init_from, and random ones. The configuration and the communicator must outlive it.
class StartingPoint {
 public:
  // Collective. With `restart`, what the folder holds does not count.
  StartingPoint(const RunConfig& config, const RunFolder& folder, bool restart, Communicator& world);

  bool resumes() const { return resumes_; }
  // After settle().
  const RunPosition& position() const { return position_; }
  // The checkpoint that this start branches from, if it does.
  const std::optional<std::filesystem::path>& parent() const { return parent_; }
  // That of the checkpoint's run; `automatic` without one.
  PrecisionChoice precision() const;

  // Makes the configuration and the data go on from here, and returns what differs from the earlier run or the parent.
  // Throws as check_changes does.
  std::vector<std::string> settle(RunConfig& config, RunData& data, bool force);
  // Checks model.init_from's files against the model, if they will be read.
  void check_weights(const Registry& registry);
  // Collective. Sets the weights and the state, says from what, and closes the files, which would otherwise keep their
  // disk space after pruning. Only resumes(), position() and parent() may be asked afterwards.
  void load(Weights& weights, Optimizer& optimizer, const std::vector<std::string>& changes);

 private:
  std::vector<std::string> changes(const RunData& data, bool force) const;
  void restore(Weights& weights, Optimizer& optimizer) const;

  const RunConfig& config_;
  Communicator& world_;
  std::optional<EarlierRun> unsaved_;  // a run in the folder that ended before its first checkpoint
  std::optional<EarlierRun> source_;   // the run with the checkpoint: this one, or the parent
  std::optional<HfWeights> imported_;
  bool resumes_ = false;
  std::optional<std::filesystem::path> parent_;
  RunPosition position_;
};

}  // namespace lathe
