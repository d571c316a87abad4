// An optimizer rule declares its keys, its state and its granularity, and does maths. It knows nothing of ranks,
// devices or storage types. Rules derive from ElementRule or MatrixRule; docs/adding-an-optimizer.md shows how.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "optim/state/slot.h"
#include "runtime/config/section.h"
#include "runtime/registry.h"

namespace lathe {

class Updater;
struct UpdaterSetup;

// The smallest piece of a parameter that can be updated without the rest.
enum class Granularity : uint8_t {
  element,
  row,         // for these three the rule needs only sums over the piece,
  head_block,  // so it can still be cut finer at the price of adding up partial sums
  unit,
  matrix,  // the rule needs the piece itself, whole
};

const char* name_of(Granularity granularity);

// The elements in one such piece.
int64_t granule_size(Granularity granularity, const ParamInfo& param);

// Shards of a unit may start at multiples of this many elements. They then split no granule that the rule needs
// whole, no run of a partial sum and no quantisation block.
int64_t cut_multiple(Granularity granularity, const ParamInfo& param);

// A round figure for updating one element, as Adam does.
inline constexpr double kElementFlops = 12;

class Rule {
 public:
  virtual ~Rule() = default;

  // Reads the rule's own keys. The common ones, such as lr and weight_decay, are read for it.
  virtual void read_keys(Section& keys) = 0;
  // A rule that treats kinds of parameter differently hands each to a part of itself.
  virtual const Rule& part_for(const ParamInfo& /*param*/) const { return *this; }
  // The default for fallback.lr, if the rule's own lr would not suit AdamW.
  virtual std::optional<double> fallback_lr() const { return std::nullopt; }

  virtual Granularity granularity(const ParamInfo& param) const = 0;
  virtual std::vector<SlotSpec> slots(const ParamInfo& param) const = 0;
  // Of one unit's update, averaged over any periodic work. Ranks are balanced by it.
  virtual double flops(const ParamInfo& param) const { return kElementFlops * static_cast<double>(param.unit_size()); }
  virtual std::unique_ptr<Updater> make_updater(const UpdaterSetup& setup) const = 0;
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
