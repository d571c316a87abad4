#include "optim/catalog.h"

#include <set>
#include <utility>

#include "optim/rule.h"
#include "runtime/base/require.h"

// Declares and calls the function `RuleInfo <name>_rule()`, which rules/<name>.cpp defines.
#define LATHE_RULE(name)           \
  [] {                             \
    extern RuleInfo name##_rule(); \
    return name##_rule();          \
  }()

namespace lathe {
namespace {

std::set<std::string>& registered_names() {
  static std::set<std::string> names;
  return names;
}

}  // namespace

// Not in an unnamed namespace, which would capture the declarations above.
static std::vector<RuleInfo>& catalog() {  // NOLINT(misc-use-anonymous-namespace)
  static std::vector<RuleInfo> rules{
      LATHE_RULE(sgd),       LATHE_RULE(adamw),      LATHE_RULE(lion),          LATHE_RULE(rmsprop),
      LATHE_RULE(adopt),     LATHE_RULE(cautious),   LATHE_RULE(lamb),          LATHE_RULE(mars),
      LATHE_RULE(adam_mini), LATHE_RULE(muon),       LATHE_RULE(normuon),       LATHE_RULE(scion),
      LATHE_RULE(soap),      LATHE_RULE(kron),       LATHE_RULE(fira),          LATHE_RULE(galore),
      LATHE_RULE(signum),    LATHE_RULE(ademamix),   LATHE_RULE(adamuon),       LATHE_RULE(dion),
      LATHE_RULE(apollo),    LATHE_RULE(adafactor),  LATHE_RULE(schedule_free), LATHE_RULE(prodigy),
      LATHE_RULE(shampoo),   LATHE_RULE(kl_shampoo), LATHE_RULE(kl_soap),       LATHE_RULE(splus),
      LATHE_RULE(sophia),
  };
  return rules;
}

const std::vector<RuleInfo>& rule_catalog() { return catalog(); }

bool is_registered_rule(const std::string& name) { return registered_names().contains(name); }

// A program's rule replaces a built-in one of its name, so that a new built-in rule breaks no program.
void register_rule(RuleInfo rule) {
  LATHE_REQUIRE(!rule.name.empty() && rule.make, "a rule needs a name and a make function");
  LATHE_REQUIRE(registered_names().insert(rule.name).second, "a rule named {} has been registered already", rule.name);
  for (RuleInfo& known : catalog()) {
    if (known.alias == rule.name) known.alias.clear();
  }
  std::erase_if(catalog(), [&](const RuleInfo& known) { return known.name == rule.name; });
  catalog().push_back(std::move(rule));
}

}  // namespace lathe
