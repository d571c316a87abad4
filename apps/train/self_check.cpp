#include "apps/train/self_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "apps/train/step.h"
#include "runtime/config/yaml.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

struct Case {
  const char* name;
  const char* model;
  const char* optimizer;
  double update_limit;
};

// Between them these use every layer kernel, with a head size that a GPU's fused attention takes. Muon's limit is
// wide because a GPU orthogonalizes in bf16. Every token takes all experts, so that rounding cannot change its choice.
constexpr std::array kCases = {
    Case{"gpt2, adamw", "arch: gpt2, layers: 1, dim: 64, heads: 1, init_std: 0.1", "{name: adamw, lr: 0.01}", 1e-3},
    Case{"qwen3, muon", "arch: qwen3, layers: 1, dim: 48, heads: 2, kv_heads: 1, head_dim: 64, init_std: 0.1",
         "{name: muon, lr: 0.02}", 0.1},
    Case{"moe, adamw", "layers: 1, dim: 72, heads: 1, hidden: 136, init_std: 0.1, moe: {experts: 2, top_k: 2}",
         "{name: adamw, lr: 0.01}", 1e-3},
};
constexpr int64_t kVocabSize = 301;
constexpr int64_t kRows = 2;
constexpr int64_t kSeqLen = 80;

using PerParam = std::vector<std::vector<float>>;

struct Outcome {
  PerParam loss;
  PerParam gradients;
  PerParam update;
};

// If `given_gradients` is not empty, the update uses those, so that it shows only the optimizer's own error.
Outcome take_step(const Case& test, Device& device, DType type, const PerParam& given_gradients) {
  const RunConfig config = read_run_config(
      parse_yaml(
          fmt::format(
              "{{out: unused, model: {{vocab_size: {}, {}}}, optimizer: {}, train: {{batch_size: {}, seq_len: {}}}}}",
              kVocabSize, test.model, test.optimizer, kRows, kSeqLen),
          "self-check"),
      DefaultRates::of_rule);
  Session session(config);
  session.allocate(device, {.compute = type});
  session.weights.initialize(config.seed);
  SyntheticTokens tokens(kRows * kSeqLen + 1, kVocabSize, config.seed);
  const Batch batch = read_batch(tokens, {.seq_len = kSeqLen, .samples = kRows}, 0, kRows);

  Outcome outcome;
  const std::vector<Shard>& shards = session.weights.store().shards();
  const auto record_and_replace_gradients = [&] {
    for (size_t i = 0; i < shards.size(); ++i) {
      outcome.gradients.push_back(shards[i].grad.to_floats());
      outcome.update.push_back(shards[i].value().to_floats());
      if (given_gradients.empty()) continue;
      copy_into(shards[i].grad, Tensor::from_floats(device, {shards[i].size()}, given_gradients[i]));
    }
  };
  const double loss = step(session, batch, 1, {.grad_clip = 1}, record_and_replace_gradients).statistics.cross_entropy;
  outcome.loss = {{static_cast<float>(loss)}};
  for (size_t i = 0; i < shards.size(); ++i) {
    std::ranges::transform(shards[i].value().to_floats(), outcome.update[i], outcome.update[i].begin(), std::minus());
  }
  return outcome;
}

// The worst parameter's |actual - expected| / |expected|. A parameter that is far smaller than the others, such as the
// gradient of a key's bias, is mostly rounding, so it is judged against a hundredth of the largest.
double relative_error(const PerParam& actual, const PerParam& expected) {
  std::vector<double> errors(expected.size());
  std::vector<double> sizes(expected.size());
  for (size_t p = 0; p < expected.size(); ++p) {
    for (size_t i = 0; i < expected[p].size(); ++i) {
      errors[p] += std::pow(double{actual[p][i]} - expected[p][i], 2);
      sizes[p] += std::pow(double{expected[p][i]}, 2);
    }
  }
  const double smallest_size = 1e-4 * std::ranges::max(sizes);
  double worst = 0;
  for (size_t p = 0; p < expected.size(); ++p) {
    const double error = std::sqrt(errors[p] / std::max(sizes[p], smallest_size));
    if (std::isnan(error)) return error;
    worst = std::max(worst, error);
  }
  return worst;
}

CheckResult compare(const Case& test, Device& device, DType type) {
  const Outcome expected = take_step(test, open_device(DeviceKind::reference), type, {});
  const Outcome actual = take_step(test, device, type, expected.gradients);
  CheckResult result{fmt::format("{}, {}", test.name, name_of(type)), "", true};
  const auto judge = [&](const char* what, double error, double limit) {
    const bool passed = error <= limit;
    result.errors += fmt::format("  {} {:.0e}{}", what, error, passed ? "" : fmt::format(" (limit {:.0e})", limit));
    result.passed = result.passed && passed;
  };
  judge("loss", relative_error(actual.loss, expected.loss), type == DType::f32 ? 1e-5 : 5e-3);
  judge("gradients", relative_error(actual.gradients, expected.gradients), type == DType::f32 ? 1e-4 : 5e-2);
  judge("update", relative_error(actual.update, expected.update), test.update_limit);
  return result;
}

}  // namespace

std::vector<CheckResult> run_self_check(Device& device) {
  std::vector<CheckResult> results;
  for (const Case& test : kCases) {
    for (const DType type : {DType::f32, DType::bf16}) results.push_back(compare(test, device, type));
  }
  return results;
}

}  // namespace lathe
