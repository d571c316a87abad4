// An optimizer rule declares its keys, its state and its granularity, and computes a direction. It knows nothing of
// ranks, devices or storage types. Rules derive from ElementRule or MatrixRule; docs/adding-an-optimizer.md shows how.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "optim/evaluation.h"
#include "optim/modifiers/modifiers.h"
#include "optim/state/slot.h"
#include "runtime/config/section.h"
#include "runtime/registry.h"

namespace lathe {

struct RuleState;
struct StateSetup;
struct Step;

// The smallest part of a parameter that can be updated without the rest. optim/segment.h defines the words.
enum class Granularity : uint8_t {
  element,
  row,         // for these three the rule needs only sums over that group,
  head_block,  // so ranks could split the group and add up their partial sums
  unit,
  matrix,  // the rule needs the whole unit on one rank
};

const char* name_of(Granularity granularity);

// The number of elements in one such part.
int64_t group_size(Granularity granularity, const ParamInfo& param);

// Segments may start at multiples of this many elements. They then split no chunk, no quantization block, and nothing
// that the rule needs whole.
int64_t cut_multiple(Granularity granularity, const ParamInfo& param);

// Roughly what Adam spends on one element.
inline constexpr double kElementFlops = 12;

class Rule {
 public:
  virtual ~Rule() = default;

  // Reads the rule's own keys. The common ones, such as lr and weight_decay, are read for it. While a key's schedule
  // moves, each step has a new Rule, so only slots last from one step to the next.
  virtual void read_keys(Section& keys) = 0;
  // A rule that treats kinds of parameter differently hands each to a part of itself.
  virtual const Rule& part_for(const ParamInfo& /*param*/) const { return *this; }
  // The default for fallback.lr, if the rule's own lr would not suit AdamW.
  virtual std::optional<double> fallback_lr() const { return std::nullopt; }
  // For a rule whose evaluation weights are not the ones that train.
  virtual std::optional<Evaluation> evaluation() const { return std::nullopt; }

  virtual Granularity granularity(const ParamInfo& param) const = 0;
  virtual std::vector<SlotSpec> slots(const ParamInfo& param) const = 0;
  // The cost of one unit's update, averaged over any periodic work. Ranks are balanced by it.
  virtual double flops(const ParamInfo& param) const { return kElementFlops * static_cast<double>(param.unit_size()); }

  // ElementRule and MatrixRule supply these two. The Optimizer updates each of the states once a step.
  virtual std::vector<RuleState> make_states(const StateSetup& setup) const = 0;
  virtual void update_weights(const RuleState& state, const Step& step) const = 0;
  // ElementRule supplies this, to advance the state of a graft. It returns UnitTargets::graft_squares.
  virtual Tensor update_as_graft(const RuleState& /*state*/, const Step& /*step*/) const {
    throw std::logic_error("only an ElementRule can be a graft");
  }

  // For a rule that averages estimates of the Hessian's diagonal: the steps between two, or 0 for none. In
  // update_hessian() the gradient is h, and the estimate is tokens h^2. See Optimizer::update_hessian.
  virtual int64_t hessian_interval() const { return 0; }
  virtual void update_hessian(const RuleState& /*state*/, const Step& /*step*/, float /*tokens*/) const {}
  bool wants_hessian(int64_t t) const { return hessian_interval() > 0 && t % hessian_interval() == 0; }
};

// A rule's entry in the catalog, with the defaults of the common keys.
struct RuleInfo {
  std::string name;
  std::string summary;
  std::function<std::unique_ptr<Rule>()> make;
  double lr = 0;
  double weight_decay = 0.1;
  std::vector<Role> fallback_roles{};
  bool matrices_only = false;  // vectors go to the fallback, whatever their role
  std::string alias{};
  RuleTraits traits{};

  bool has_fallback() const { return matrices_only || !fallback_roles.empty(); }
};

template <class SomeRule>
std::unique_ptr<Rule> make_rule() {
  return std::make_unique<SomeRule>();
}

// The built-in rules, then any that were registered.
const std::vector<RuleInfo>& rule_catalog();

// Makes a rule available to `optimizer.name`. Call it before reading a configuration.
void register_rule(RuleInfo rule);

}  // namespace lathe
