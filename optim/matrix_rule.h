// A rule that needs whole matrices. It is handed all units of one shape as a batch, and computes a direction with
// the batched maths of runtime/tensor_math.h, linalg.h and for_each.h, which run on any device.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "optim/modifiers/weight_update.h"
#include "optim/rule.h"
#include "optim/scalar.h"
#include "optim/state/rule_state.h"

namespace lathe {

// The weights move against scale u.
struct Direction {
  Tensor u;  // [n, rows, cols], in fp32 or bf16, with any strides
  float scale = 1;
  Decay decay = Decay::decoupled;
  Tensor decay_scales{};  // optional, fp32 [n, 1, 1]: a factor on each unit's weight decay
};

// n units of one shape, for one step. A vector is a matrix with one column.
class MatrixBatch {
 public:
  MatrixBatch(const RuleState& state, int64_t first, int64_t count, const Step& step);

  int64_t t() const { return step_.t; }
  // One of the batch's parameters, for its rows(), cols() and is_matrix(). The others may have other roles.
  const ParamInfo& shape() const { return *state_.shards[0].info; }
  // The type that the model trains in.
  DType compute_type() const { return state_.compute; }

  // fp32 [n, rows, cols], clipped. It is a copy, which the rule may overwrite.
  const Tensor& grad() const { return grad_; }
  // fp32 [n, rows, cols], from before the step. Each call gathers a copy, which the rule may overwrite.
  Tensor weights() const;
  // This step's values, as [n, 1, 1]: parameter groups may give the units different ones.
  Tensor lr() const { return per_unit(&WeightUpdate::lr); }
  Tensor weight_decay() const;

  // A slot as fp32 [n, ...], to be changed in place. It starts as zeros, and is stored after the step.
  Tensor slot(const std::string& name);
  // The same for a slot that this step only reads, so that it is not rounded again.
  Tensor read_slot(const std::string& name) const;
  // Stores units [begin, end) of what read_slot() returned, after a change to those alone.
  void store_slot(const std::string& name, const Tensor& values, int64_t begin, int64_t end) const;
  // Standard normal noise like grad(), a function of the seed, the step, the parameter and the element.
  Tensor probe() const;

  bool wants_metrics() const { return step_.metrics != nullptr; }
  // Adds a metric, with a value for each unit. Waits for the device.
  void report(const std::string& name, const Tensor& values) const;

  // For MatrixRule: moves the weights and stores the slots.
  void finish(const Direction& direction);

 private:
  void move_plainly(const Direction& direction) const;
  void move_as_elements(const Direction& direction) const;
  Tensor per_unit(float WeightUpdate::* value) const;
  size_t index_of(const std::string& name) const;
  const Segment* segments() const { return state_.table.on_device().table + first_; }

  const RuleState& state_;
  int64_t first_;
  const Step& step_;
  Tensor grad_;
  std::vector<Tensor> changed_slots_;
};

// Work that a rule does once in `period` steps of a long run.
struct Cycle {
  int64_t period = 1;
  int64_t heavy_step = 2;  // a step after the first that does this work, while the next one does not
  const char* work = "";
};

// The least arithmetic in one unit's matmuls: a symmetric result or a triangular factor counts half, and
// factorizations are left out.
struct ProductFlops {
  double every_step = 0;
  double once_a_cycle = 0;
  double saved_in_fp32 = 0;  // of every_step, by a method that is not accurate in bf16
};

class MatrixRule : public Rule {
 public:
  virtual Direction direction(MatrixBatch& batch) const = 0;

  // What a step costs. These never affect the result.
  virtual Cycle cycle() const { return {}; }
  virtual ProductFlops product_flops(const ParamInfo& /*param*/) const { return {}; }
  virtual DType matmul_type(const Device& /*device*/, DType /*compute*/) const { return DType::f32; }

  Granularity granularity(const ParamInfo& /*param*/) const override { return Granularity::matrix; }
  double flops(const ParamInfo& param) const override {
    const ProductFlops matmuls = product_flops(param);
    return Rule::flops(param) + matmuls.every_step + matmuls.once_a_cycle / static_cast<double>(cycle().period);
  }
  std::vector<RuleState> make_states(const StateSetup& setup) const override;
  void update_weights(const RuleState& state, const Step& step) const override;
};

// A slot with an element for each weight.
inline SlotSpec slot_like(const ParamInfo& param, std::string name, SlotKind kind = SlotKind::signed_values) {
  return {std::move(name), kind, {param.rows(), param.cols()}};
}

}  // namespace lathe
