// A trained model, for commands that use one. These take no lock and write nothing, so a run may still be training.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "apps/commands/command.h"
#include "apps/train/config.h"
#include "dist/checkpoint/checkpoint.h"
#include "model/hugging_face/import.h"
#include "model/transformer.h"

namespace lathe {

// Declares RUN and --step.
void declare_saved_model(Arguments& arguments, std::string& path, std::optional<int64_t>& step);

// The model while its weights are still on disk.
class SavedModel {
 public:
  // `path` is a Hugging Face folder, one checkpoint's folder, or a run folder, which stands for its checkpoint at
  // `step` or else its last good one. `overrides` may set the keys in `allowed`.
  SavedModel(const std::filesystem::path& path, const std::vector<std::string>& overrides,
             const std::vector<std::string>& allowed, std::optional<int64_t> step = std::nullopt);

  // Not for a Hugging Face folder.
  const Checkpoint& checkpoint() const { return checkpoint_.value(); }
  // Where the weights are, and lathe's steps so far.
  std::filesystem::path folder() const;
  int64_t step() const { return checkpoint_ ? checkpoint_->run().position.step : 0; }

  const RunConfig& config() const { return config_; }
  const Registry& registry() const { return weights_.registry(); }
  // A parameter's elements from `first` on.
  void read(int param, int64_t first, std::span<float> values) const;

 protected:
  void load();
  const Transformer& model() const { return model_; }

 private:
  std::optional<Checkpoint> checkpoint_;
  RunConfig config_;
  Weights weights_;
  Transformer model_;
  std::optional<HfWeights> imported_;  // in place of checkpoint_
};

// The model on a device, ready to run.
class SavedRun : public SavedModel {
 public:
  // `overrides` may set the device, precision and threads too.
  SavedRun(const std::filesystem::path& path, const std::vector<std::string>& overrides,
           const std::vector<std::string>& also_allowed, std::optional<int64_t> step = std::nullopt);

  using SavedModel::model;
};

}  // namespace lathe
