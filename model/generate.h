#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "model/transformer.h"

namespace lathe {

struct Sampling {
  float temperature = 1;  // 0 takes the likeliest token
  int64_t top_k = 0;      // 0: no limit
  float top_p = 1;        // keeps the fewest tokens whose probabilities reach this sum
  uint64_t seed = 1;
  std::vector<int32_t> ids{};  // those that may be drawn, such as a tokenizer's; empty: all
};

// Chooses a token. `uniform` is a random number in [0, 1).
int32_t sample_token(std::span<const float> logits, const Sampling& sampling, float uniform);

// Continues a non-empty prompt by up to `count` tokens and returns them. The model sees the last max_seq_len
// tokens, and until there are more than that it runs on each token once. `on_token` is told each one as it comes, and
// returns false to stop.
std::vector<int32_t> generate(const Transformer& model, std::vector<int32_t> prompt, int64_t count,
                              const Sampling& sampling, const std::function<bool(int32_t)>& on_token = {});

}  // namespace lathe
