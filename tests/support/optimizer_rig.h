// A set of parameters with an optimizer, to which a test feeds gradients of its choice.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "optim/optimizer.h"

namespace lathe {

// A parameter's gradient at a step, from its current weights.
using GradientFunction =
    std::function<std::vector<float>(const ParamInfo&, int64_t step, const std::vector<float>& weights)>;

// N(0, std), different for each parameter and step.
GradientFunction random_gradients(float std = 1);

// One of each kind that rules tell apart, in sizes that fill neither vectors nor quantization blocks.
std::vector<ParamInfo> assorted_params();

// Registers the matrix rule `weight_reader`, once. It reads p, lr and wd from its batch:  p = p - lr (lr g + wd) p
void register_weight_reader();

class OptimizerRig {
 public:
  OptimizerRig(Device& device, const std::string& optimizer_yaml,
               const std::vector<ParamInfo>& params = assorted_params(), Precision precision = {}, uint64_t seed = 1);

  // Where a rule wants a Hessian pass, the same gradient stands for that of 1024 tokens.
  StepResult step(const GradientFunction& gradient, const StepOptions& options = {});
  OptimizerRig& run(int64_t steps, const GradientFunction& gradient = random_gradients());

  // Of one parameter, or of all in a row.
  std::vector<float> values(const std::string& param = "") const;
  // A slot as stored; it must be fp32 or bf16.
  std::vector<float> slot(const std::string& param, const std::string& name) const;
  // Copies weights and state, as a checkpoint would.
  void restore_from(const OptimizerRig& other);

  Weights weights;
  std::optional<Optimizer> optimizer;
};

bool all_finite(const std::vector<float>& values);
float largest_magnitude(const std::vector<float>& values);

}  // namespace lathe
