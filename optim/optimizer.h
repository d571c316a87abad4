#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "optim/config.h"
#include "optim/step.h"
#include "runtime/base/function_ref.h"
#include "runtime/weights.h"

namespace lathe {

class QkClip;
class SegmentTable;

struct StepOptions {
  double lr_factor = 1;                        // from the schedule
  double grad_clip = 0;                        // the largest global gradient norm; 0: no limit
  bool param_metrics = false;                  // fill StepResult::params
  std::optional<double> fallback_lr_factor{};  // if the fallback has a schedule of its own
  MaxLogits max_logits{};                      // needed under qk_clip
};

struct ParamMetrics {
  std::string name;
  // weight_norm (before the step), grad_norm (before clipping), update_norm, update_rms, and the rule's own.
  std::map<std::string, double> values;
};

struct StepResult {
  double grad_norm = 0;  // before clipping
  double clip_factor = 1;
  bool skipped = false;          // the gradient was not finite, so nothing changed, not even the step count
  std::string non_finite_param;  // if skipped: the first parameter whose gradient was at fault
  std::vector<ParamMetrics> params;
};

class Optimizer {
 public:
  // Allocates zeroed state for the shards of `weights`, which must be allocated and outlive the optimizer.
  // The seed keys stochastic rounding and random probes.
  Optimizer(OptimizerConfig config, Weights& weights, uint64_t seed);
  ~Optimizer();

  // Consumes the gradients of all backward passes since the last step: takes their global norm, clips, and updates.
  // With param_metrics the gradient buffers hold the weights' changes afterwards.
  // Waits for the device once, to learn whether the norm is finite. The update itself may still be running on return.
  // With sharded weights all ranks call it together, and get the same result.
  StepResult step(const StepOptions& options = {});

  // Whether the last step must be followed by a Hessian pass, as every few of Sophia's must. That pass runs the step's
  // inputs forward and backward again, to the mean cross-entropy with labels that the model draws itself.
  bool wants_hessian() const { return wants_hessian_; }
  // For Transformer::loss: uniform fp32 draws for the positions of the step's whole batch from `first_position` on.
  Tensor label_draws(const Shape& shape, int64_t first_position = 0) const;
  // Consumes that pass's gradients, and clips them as the step did. `tokens` counts those of all micro-batches and
  // ranks. Returns false, and changes nothing, if the estimate is not finite. All ranks call it.
  bool update_hessian(int64_t tokens);

  // Calls `use` while the model has its evaluation weights (see evaluation.h), and then puts back the bits that it had.
  // Those wait in the gradient buffers, so call it between steps, and run no backward pass in it. All ranks call it.
  void with_evaluation_weights(FunctionRef<void()> use);

  // Updates made so far. With state(), this is all that a checkpoint needs.
  int64_t steps_taken() const { return steps_taken_; }
  void set_steps_taken(int64_t steps) {
    steps_taken_ = steps;
    wants_hessian_ = false;
  }
  std::vector<StateTensor> state() const;

  // Replaces the random probes that rules draw by recorded ones.
  void set_probe_source(ProbeSource source) { probe_source_ = std::move(source); }

  const OptimizerConfig& config() const { return config_; }

 private:
  struct Part;

  OptimizerConfig config_;  // with the scheduled keys at their values for the latest step
  Weights& weights_;
  uint64_t seed_;
  int64_t steps_taken_ = 0;
  bool wants_hessian_ = false;
  double grad_clip_ = 0;  // of the latest step
  ProbeSource probe_source_;
  std::unique_ptr<SegmentTable> trained_;
  std::vector<Part> parts_;
  std::unique_ptr<QkClip> qk_clip_;  // null if it is off
};

}  // namespace lathe
