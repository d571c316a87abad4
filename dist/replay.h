// Recorded optimizer runs: gradients to feed through the Optimizer, and the weights that should result.
// docs/optimizers.md describes the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "dist/comm/communicator.h"
#include "dist/config.h"
#include "optim/config.h"
#include "optim/step.h"
#include "runtime/config/node.h"
#include "runtime/io/safetensors.h"
#include "runtime/weights.h"

namespace lathe {

class DataParallel;
class Optimizer;

struct ReplayCheck {
  int64_t step = 0;
  std::string param;
  double error = 0;  // ||got - expected|| / ||expected - initial||
  bool passed = false;
};

struct ReplayOptions {
  uint64_t seed = 1;
  // Called after each step with every parameter's name and value, which is valid only during the call.
  std::function<void(int64_t step, const NamedTensor& param)> on_param{};
  // All ranks call run() together, and get the same values and checks.
  Communicator* world = &single_process();
  DistConfig dist{};
};

class ReplayCase {
 public:
  // Checks the whole file. Throws InputError.
  explicit ReplayCase(const std::filesystem::path& path);

  // The `optimizer` section that the case was recorded with.
  const ConfigNode& optimizer() const { return optimizer_; }
  int64_t steps() const { return steps_; }
  double tolerance() const { return tolerance_; }
  bool has_expected_values() const { return has_expected_values_; }

  // Applies the gradients at the case's learning rate factors, without clipping. Returns a check for each expected
  // value.
  std::vector<ReplayCheck> run(const OptimizerConfig& config, Device& device, const ReplayOptions& options = {}) const;

 private:
  const std::string& metadata(const std::string& key) const;
  void read_lr_factors();
  void read_params();
  void check_tensors();
  std::vector<float> needed(const char* kind, int64_t step, const ParamInfo& param) const;
  MaxLogits max_logits(int64_t step) const;
  void replay_hessian(int64_t step, Optimizer& optimizer, DataParallel& parallel,
                      const std::vector<Param>& handles) const;

  std::string path_;
  SafetensorsFile file_;
  ConfigNode optimizer_;
  int64_t steps_ = 0;
  double tolerance_ = 0;
  bool has_expected_values_ = false;
  bool shows_evaluation_weights_ = false;
  std::vector<double> lr_factors_;  // by step; empty if all are 1
  bool has_noise_ = false;
  std::vector<ParamInfo> params_;
};

}  // namespace lathe
