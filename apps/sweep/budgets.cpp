#include "apps/sweep/budgets.h"

#include <algorithm>
#include <cmath>

#include "apps/sweep/arm.h"
#include "apps/sweep/overrides.h"
#include "apps/terminal.h"
#include "apps/train/model_size.h"
#include "model/transformer.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

constexpr double kMaxTokens = 0x1p53;

template <class Number>
std::vector<Number> read_numbers(Section& keys, const std::string& key, Range range) {
  std::vector<std::string> texts;
  keys.read(key, texts);
  if (keys.has(key) && texts.empty()) keys.reject(key, "is empty; give at least one number");
  std::vector<Number> numbers;
  for (const std::string& text : texts) {
    ConfigNode item = ConfigNode::mapping();
    item.set(keys.path_of(key), ConfigNode::scalar(text)).origin = keys.given(key)->origin;
    Number number = 0;
    Section(item).read(keys.path_of(key), number, range);
    if (std::ranges::count(numbers, number) > 0) keys.reject(key, fmt::format("lists {} twice; keep one", number));
    numbers.push_back(number);
  }
  return numbers;
}

const ConfigNode* given_length(const ConfigNode& tree) {
  const ConfigNode* steps = given_at(tree, "train.steps");
  return steps != nullptr ? steps : given_at(tree, "train.tokens");
}

// Budgets count steps of the base's batch, so that an arm with another batch trains on as many tokens. If the arm
// overrides that batch, nothing has checked it.
double shared_step_tokens(const SharedByArms& shared) {
  const auto number = [&](const std::string& key, double otherwise) {
    const ConfigNode* given = given_at(shared.command_line, key);
    if (given == nullptr) given = given_at(shared.base, key);
    return std::round(given != nullptr ? number_in(*given).value_or(otherwise) : otherwise);
  };
  return number("train.batch_size", TrainConfig().batch_size) * number("train.seq_len", TrainConfig().seq_len);
}

ConfigNode without_ramp(ConfigNode tree) {
  if (ConfigNode* train = tree.find("train")) train->erase("batch_ramp");
  return tree;
}

int64_t configured_length(const Arm& arm, const ConfigNode& layer, const SharedByArms& shared) {
  const TrainConfig train = arm.resolve(without_ramp(arm.tree)).train;
  if (train.tokens) return *train.tokens;
  if (given_length(layer) != nullptr) return train.steps * train.tokens_per_step();
  const double tokens = shared_step_tokens(shared) * static_cast<double>(train.steps);
  if (!(tokens >= 1 && tokens < kMaxTokens)) {
    reject(
        "the base's train.steps, batch_size and seq_len make a budget of {:g} tokens; correct them, or set "
        "sweep.tokens",
        tokens);
  }
  return static_cast<int64_t>(tokens);
}

std::vector<int64_t> in_whole_steps(const Budgets& given, int64_t parameters, double step_tokens) {
  std::vector<int64_t> budgets;
  for (const double ratio : given.per_parameter) {
    const double tokens = std::round(ratio * static_cast<double>(parameters) / step_tokens) * step_tokens;
    if (!(tokens >= 1 && tokens < kMaxTokens) || std::ranges::count(budgets, static_cast<int64_t>(tokens)) > 0) {
      reject(
          "{}: {} has {}, which for {} parameters and whole steps of {:g} tokens makes a budget of {:g}; choose "
          "numbers that each give another length, of one step or more",
          given.origin, given.key, ratio, parameters, step_tokens, tokens);
    }
    budgets.push_back(static_cast<int64_t>(tokens));
  }
  return budgets;
}

}  // namespace

std::vector<int64_t> read_whole_numbers(Section& keys, const std::string& key, Range range) {
  return read_numbers<int64_t>(keys, key, range);
}

Budgets read_budgets(Section& keys, const Budgets& inherited) {
  constexpr const char* kPerParameter = "tokens_per_parameter";
  Budgets own{
      read_whole_numbers(keys, "tokens", kPositive), read_numbers<double>(keys, kPerParameter, kPositive), {}, {}};
  if (keys.has("tokens") && keys.has(kPerParameter)) {
    keys.reject(kPerParameter, "and `tokens` both give the budgets; set one of them to null");
  }
  const char* key = keys.has("tokens") ? "tokens" : kPerParameter;
  if (!keys.has(key)) return inherited;
  own.key = keys.path_of(key);
  own.origin = keys.given(key)->origin;
  return own;
}

void require_no_length(const ConfigNode& layer, const Budgets& budgets) {
  const ConfigNode* length = given_length(layer);
  if (length == nullptr || budgets.key.empty()) return;
  reject("{}: train.{} has no effect beside {}; keep one", length->origin, length->key, budgets.key);
}

std::vector<int64_t> budgets_of(const Arm& arm, const Budgets& given, const ConfigNode& layer,
                                const SharedByArms& shared) {
  // A length on the command line replaces the file's budgets.
  const ConfigNode* replacement = given_length(shared.command_line);
  if (replacement == nullptr) require_no_length(layer, given);
  if (replacement != nullptr && replacement->origin == given.origin) require_no_length(shared.command_line, given);
  if (replacement != nullptr || given.key.empty()) return {configured_length(arm, layer, shared)};

  std::vector<int64_t> budgets = given.tokens;
  if (budgets.empty()) budgets = in_whole_steps(given, non_embedding_parameters(arm), shared_step_tokens(shared));
  std::ranges::sort(budgets);
  return budgets;
}

int64_t non_embedding_parameters(const Arm& arm) {
  ConfigNode tree = without_ramp(arm.tree);
  tree.erase("schedule");  // like the ramp, it must fit a length that is not known yet
  const ScopedWarningHandler silence([](const std::string& /*message*/) {});
  const ModelConfig config = arm.resolve(tree).model;
  Weights weights;
  const Transformer model(config, weights);
  return non_embedding_parameters(config, weights.registry());
}

int64_t corresponding_budget(const Arm& arm, size_t index, const Arm& smaller) {
  if (arm.budgets.size() == smaller.budgets.size()) return smaller.budgets[index];
  const double scaled = static_cast<double>(arm.budgets[index]) / static_cast<double>(non_embedding_parameters(arm)) *
                        static_cast<double>(non_embedding_parameters(smaller));
  return std::ranges::min(smaller.budgets, {},
                          [&](int64_t tokens) { return std::abs(std::log(static_cast<double>(tokens) / scaled)); });
}

}  // namespace lathe
