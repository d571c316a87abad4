#include <gtest/gtest.h>

#include "apps/train/config.h"
#include "optim/config.h"
#include "optim/rule.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

// Release 0.1.0 had no rule of this name, so a program could give it to its own.
TEST(ProgramOf010, KeepsItsRuleWhenLatheGainsOneOfThatName) {
  const RuleInfo own{.name = "signum", .summary = "", .make = rule_catalog().front().make, .lr = 0.125};
  register_rule(own);
  EXPECT_EQ(parse_optimizer_config("{name: signum}").main.lr, 0.125);
  const ConfigNode run = parse_yaml("{out: unused, model: {vocab_size: 256}, optimizer: {name: signum}}", "");
  EXPECT_EQ(read_run_config(run).optimizer.main.lr, 0.125);
  EXPECT_THROW(register_rule(own), std::invalid_argument);
}

}  // namespace
}  // namespace lathe
