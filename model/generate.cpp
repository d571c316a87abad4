#include "model/generate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/base/require.h"
#include "runtime/random.h"

namespace lathe {

int32_t sample_token(std::span<const float> logits, const Sampling& sampling, float uniform) {
  LATHE_REQUIRE(sampling.temperature >= 0 && sampling.top_k >= 0 && sampling.top_p > 0 && sampling.top_p <= 1,
                "sampling needs temperature >= 0, top_k >= 0 and top_p in (0, 1]");
  if (logits.empty() || !std::all_of(logits.begin(), logits.end(), [](float z) { return std::isfinite(z); })) {
    throw std::runtime_error("the model's logits are not finite, so its weights have diverged");
  }
  std::vector<int32_t> ranked = sampling.ids;
  if (ranked.empty()) {
    ranked.resize(logits.size());
    std::iota(ranked.begin(), ranked.end(), 0);
  }
  const auto [lowest, highest] = std::ranges::minmax(ranked);
  LATHE_REQUIRE(lowest >= 0 && highest < std::ssize(logits), "sampling needs ids that the model has");
  const auto is_before = [&](int32_t a, int32_t b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; };
  const int32_t likeliest = std::ranges::min(ranked, is_before);
  if (sampling.temperature == 0) return likeliest;
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(ranked)) {
    std::ranges::nth_element(ranked, ranked.begin() + sampling.top_k, is_before);
    ranked.resize(sampling.top_k);
  }
  std::ranges::sort(ranked, is_before);

  std::vector<double> cumulative;
  double total = 0;
  for (const int32_t token : ranked) {
    total += std::exp(static_cast<double>(logits[token] - logits[likeliest]) / sampling.temperature);
    cumulative.push_back(total);
  }
  const auto last = std::lower_bound(cumulative.begin(), cumulative.end(), sampling.top_p * total);
  return ranked[std::upper_bound(cumulative.begin(), last, uniform * *last) - cumulative.begin()];
}

std::vector<int32_t> generate(const Transformer& model, std::vector<int32_t> prompt, int64_t count,
                              const Sampling& sampling, const std::function<bool(int32_t)>& on_token) {
  LATHE_REQUIRE(!prompt.empty(), "generate needs a prompt of at least one token");
  const ModelConfig& config = model.config();
  for (const int32_t token : prompt) {
    if (token < 0 || token >= config.vocab_size) {
      reject("the prompt holds token {}, but the model knows only 0 to {}; use another prompt", token,
             config.vocab_size - 1);
    }
  }
  const RandomStream random(sampling.seed, Purpose::sampling);
  const auto prompt_size = std::ssize(prompt);
  std::vector<int32_t> tokens = std::move(prompt);
  KvCache cache;
  for (int64_t i = 0; i < count; ++i) {
    // Once the window slides, what each token in it has seen changes, so the cache starts again.
    if (cache.length() == config.max_seq_len) cache = {};
    const int64_t unseen = std::min(std::ssize(tokens), config.max_seq_len) - cache.length();
    const Tensor ids = Tensor::from_ints(model.device(), {1, unseen}, std::span(tokens).last(unseen));
    tokens.push_back(sample_token(model.next_token_logits(ids, cache).to_floats(), sampling, random.uniform(i)));
    if (on_token && !on_token(tokens.back())) break;
  }
  return {tokens.begin() + prompt_size, tokens.end()};
}

}  // namespace lathe
