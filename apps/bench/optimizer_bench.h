// Times optimizer steps on random gradients, and works out how fast they could be.
#pragma once

#include <cstdint>
#include <vector>

#include "apps/bench/ceilings.h"
#include "optim/config.h"
#include "optim/matrix_rule.h"
#include "runtime/weights.h"

namespace lathe {

struct StepCost {
  double seconds = 0;  // the mean over a cycle
  double plain_seconds = 0;
  double heavy_seconds = 0;  // of the step that does the cycle's periodic work; plain_seconds if there is none
  Cycle cycle;
  int64_t timed_steps = 0;  // of each kind
  int64_t state_bytes = 0;
  double floor_seconds = 0;
  bool is_matmul_bound = false;  // most of the floor is matmuls, not memory traffic
};

class OptimizerBench {
 public:
  // Measures the bandwidth on arrays of `elements`, the size of the models to come.
  OptimizerBench(Device& device, Precision precision, uint64_t seed, int64_t elements);

  double bandwidth() const { return bandwidth_; }
  Ceilings& ceilings() { return ceilings_; }

  // A cost for each of the allocated models, whose steps are timed in turn for about `seconds`.
  std::vector<StepCost> measure(const OptimizerConfig& config, const std::vector<Weights*>& models, double seconds);
  // Only the floor, the cycle and the state.
  StepCost predict(const OptimizerConfig& config, const Registry& registry);

 private:
  void draw_gradients(Weights& weights);

  Device& device_;
  Precision precision_;
  uint64_t seed_;
  Ceilings ceilings_;
  double bandwidth_;
  Tensor noise_;  // gradients are windows into this, which saves drawing them
  uint64_t windows_taken_ = 0;
};

}  // namespace lathe
