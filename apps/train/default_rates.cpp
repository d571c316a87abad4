#include "apps/train/default_rates.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "apps/train/config_file.h"
#include "optim/catalog.h"
#include "optim/rule.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

// A value's origin says that it was not the user's.
constexpr const char* kChosen = "by default";
constexpr const char* kKept = "as the run began";

constexpr int64_t kWarmupShare = 3;  // a third of the run
constexpr int64_t kLongestWarmup = 2000;

// lr (128 / width)^power. The powers keep a step's spectral norm the same, as in optim/transfer.h: at an RMS of 1, an
// element-wise rule's direction is near rank 1, with a norm of width; a whitened one has a norm of sqrt(width).
struct Rate {
  double lr;
  double power;

  // Two digits, so that the value printed is the value used.
  ConfigNode at(int64_t width) const {
    const double growth = static_cast<double>(std::max(width, kListedWidth)) / kListedWidth;
    ConfigNode value = ConfigNode::scalar(fmt::format("{:.2g}", lr / std::pow(growth, power)));
    value.origin = kChosen;
    return value;
  }
};

// A fallback serves the embedding, which wants a power of 0, and the head, which wants 1.
constexpr Rate kAdamBesideAnother{0.02, 0.75};

// None for a rule whose own default is made to suit any width, and for a user's rule.
std::optional<Rate> rate_of(const RuleConfig& rule) {
  if (is_registered_rule(rule.name)) return std::nullopt;
  if (std::set<std::string>{"muon", "normuon", "adamuon", "dion"}.contains(rule.name)) {
    const bool matches_adamw = !rule.rule->fallback_lr();
    return matches_adamw ? Rate{8e-3, 0.5} : Rate{0.02, 0};
  }
  static const std::map<std::string, Rate> rates = {
      {"adamw", {3e-3, 1}},     {"adam_mini", {3e-3, 1}},   {"adopt", {3e-3, 1}},        {"ademamix", {3e-3, 1}},
      {"cautious", {3e-3, 1}},  {"rmsprop", {3e-3, 1}},     {"mars", {6e-3, 1}},         {"schedule_free", {6e-3, 1}},
      {"lion", {6e-4, 1}},      {"signum", {1e-3, 1}},      {"sophia", {6e-4, 1}},       {"soap", {8e-3, 0.5}},
      {"shampoo", {4e-3, 0.5}}, {"kl_soap", {4e-3, 0.5}},   {"kl_shampoo", {4e-3, 0.5}}, {"kron", {4e-3, 0.5}},
      {"lamb", {0.016, 0.5}},   {"adafactor", {0.05, 0.5}}, {"sgd", {0.2, 0.5}},
  };
  const auto found = rates.find(rule.name);
  return found != rates.end() ? std::optional(found->second) : std::nullopt;
}

// A fallback that inherits the main rule's rate needs none of its own.
std::optional<Rate> fallback_rate_of(const RuleConfig& main, const RuleConfig& fallback) {
  if (!main.rule->fallback_lr() && !main.traits.estimates_lr) return std::nullopt;
  return fallback.name == "adamw" ? kAdamBesideAnother : rate_of(fallback);
}

int64_t width_of(const ModelConfig& model) { return model.base_dim.value_or(model.dim); }

void choose_warmup(const ConfigNode* given, const Schedule& schedule, ConfigNode& resolved) {
  const Section keys(given != nullptr ? *given : ConfigNode::mapping());
  if (keys.has("warmup_steps") || keys.has("warmup_fraction")) return;
  int64_t steps = std::min(schedule.total_steps / kWarmupShare, kLongestWarmup);
  if (schedule.kind == Schedule::Kind::wsd) {
    const auto total = static_cast<double>(schedule.total_steps);
    steps = std::min<int64_t>(steps, schedule.total_steps - std::llround(schedule.decay_fraction * total));
  }
  resolved.set("warmup_steps", ConfigNode::scalar(std::to_string(steps))).origin = kChosen;
}

// `is_final` as in read_schedule().
void read_rates_again(RunConfig& config, bool is_final) {
  Section optimizer(config.given_optimizer, "optimizer");
  config.optimizer = read_optimizer_config(optimizer, config.train.steps);
  config.resolved.set("optimizer", optimizer.resolved());
  Section schedule(*config.resolved.find("schedule"), "schedule");
  read_schedules(schedule, config, config.schedule.total_steps, is_final);
}

// Returns whether `section` has a chosen value at `key`.
bool keep(ConfigNode* section, const char* key, const std::string& earlier) {
  ConfigNode* value = section != nullptr ? section->find(key) : nullptr;
  if (value == nullptr || value->origin != kChosen || earlier.empty()) return false;
  value->text = earlier;
  value->origin = kKept;
  return true;
}

}  // namespace

ConfigNode with_default_rates(ConfigNode section, const OptimizerConfig& read, int64_t width) {
  const auto fill = [&](ConfigNode& keys, const std::optional<Rate>& rate) {
    keys.kind = ConfigNode::Kind::mapping;
    if (rate && !Section(keys).has("lr")) keys.set("lr", rate->at(width));
  };
  fill(section, rate_of(read.main));
  if (!read.fallback) return section;
  ConfigNode* fallback = section.find("fallback");
  fill(fallback != nullptr ? *fallback : section.set("fallback", {}), fallback_rate_of(read.main, *read.fallback));
  return section;
}

void choose_default_rates(const ConfigNode& tree, RunConfig& config) {
  config.given_optimizer = with_default_rates(config.given_optimizer, config.optimizer, width_of(config.model));
  const ConfigNode* given = tree.find("schedule");
  ConfigNode& schedule = *config.resolved.find("schedule");
  choose_warmup(given, config.schedule, schedule);
  if (config.fallback_schedule) {
    choose_warmup(given->find("fallback"), *config.fallback_schedule, *schedule.find("fallback"));
  }
  read_rates_again(config, false);
}

void keep_default_rates(const RunConfig& earlier, RunConfig& config) {
  std::map<std::string, ConfigNode> had = flatten_config(earlier.resolved);
  std::map<std::string, ConfigNode> has = flatten_config(config.resolved);
  const auto is_same = [&](const char* key) { return had[key].text == has[key].text; };
  // One rule's rate means nothing to another.
  if (earlier.optimizer.main.name == config.optimizer.main.name && is_same("optimizer.update_scale")) {
    keep(&config.given_optimizer, "lr", had["optimizer.lr"].text);
    if (is_same("optimizer.fallback.name")) {
      keep(config.given_optimizer.find("fallback"), "lr", had["optimizer.fallback.lr"].text);
    }
  }
  ConfigNode* schedule = config.resolved.find("schedule");
  const bool kept = keep(schedule, "warmup_steps", std::to_string(earlier.schedule.warmup_steps));
  keep(schedule->find("fallback"), "warmup_steps",
       std::to_string(earlier.fallback_schedule.value_or(earlier.schedule).warmup_steps));
  read_rates_again(config, kept && !config.train.tokens);
}

std::string describe_default_rates(const RunConfig& config) {
  std::vector<std::string> chosen;
  std::vector<std::string> kept;
  for (const auto& [key, value] : flatten_config(config.resolved)) {
    if (value.origin == kChosen) chosen.push_back(key + "=" + value.text);
    if (value.origin == kKept) kept.push_back(key + "=" + value.text);
  }
  std::string text = kept.empty() ? "" : fmt::format("{}, {}", join_words(kept, "and"), kKept);
  if (chosen.empty()) return text;
  return text + fmt::format("{}{}, for width {} and {} steps", kept.empty() ? "" : "\n", join_words(chosen, "and"),
                            width_of(config.model), config.schedule.total_steps);
}

}  // namespace lathe
