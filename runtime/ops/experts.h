// The ops of an MoE layer. Each of N tokens goes to K of E experts. Its K copies become rows of one matrix
// [R = N K, C], sorted by expert, so that each expert multiplies one run of rows. No token is dropped and no row is
// padding, and the shapes do not depend on the routing, so neither does the memory.
#pragma once

#include <cstdint>

#include "runtime/base/function_ref.h"
#include "runtime/tensor.h"
#include "runtime/weights.h"

namespace lathe {

// Where the tokens go. An expert's rows are in the order of their tokens.
struct Routes {
  Tensor experts;  // int32 [N, K]: each token's choices, best first
  Tensor places;   // int32 [N, K]: the row of each choice
  Tensor tokens;   // int32 [R]: the token of each row
  Tensor offsets;  // int32 [E + 1]: expert e has rows offsets[e] to offsets[e + 1]
  Tensor counts;   // fp32 [B, E]: how many tokens of each sequence chose each expert
};

// Consecutive experts form `count` equal groups. Each is scored by the sum of its two best experts, and a token chooses
// only within its `top` best groups.
struct ExpertGroups {
  int64_t count = 1;
  int64_t top = 1;
};

// Chooses each token's top_k experts by fp32 scores [B, T, E] plus an optional bias [E]. Of equal experts the lower
// index wins, and NaN beats every number, so that it reaches the loss.
Routes choose_experts(const Tensor& scores, const Tensor& bias, int64_t top_k, ExpertGroups groups = {});

// fp32 [B, T, K]: the scores of the chosen experts.
Tensor chosen_scores(const Tensor& scores, const Routes& routes);

// s / s = 1, for a token's only score. That would have no gradient, so the divisor counts as a constant: ds = dy / s.
Tensor unit_gates(const Tensor& scores);

// x [B, T, C] to rows [R, C].
Tensor dispatch_tokens(const Tensor& x, const Routes& routes);
// The same, with each row multiplied by its gate. The gates are fp32 [B, T, K].
Tensor dispatch_tokens(const Tensor& x, const Tensor& gates, const Routes& routes);

// Rows [R, in], each times the transpose of its expert's matrix. weights is [P E, out, in]: P projections of the same
// input, such as gate and up, whose results lie side by side in [R, P out].
Tensor expert_linear(const Tensor& rows, const Param& weights, const Routes& routes);

// The kernels of expert_linear, off the tape, for consecutive experts of a stack [P E, out, in]. There may be no rows.
struct ExpertProducts {
  int64_t experts;  // E
  int64_t first;
  Tensor offsets;  // as in Routes, for the experts from `first` on
  bool fp8;        // the factors are rounded, and multiplied as bf16 on every back end

  void forward(const Tensor& y, const Tensor& x, const Tensor& stack) const;
  void input_gradient(const Tensor& dx, const Tensor& dy, const Tensor& stack) const;
  void weight_gradient(const GradientTarget& dstack, const Tensor& dy, const Tensor& x) const;
};

// One layer's experts.
struct ExpertMlps {
  Param up;
  Activation activation;
  Param down;
};

// Takes rows to their experts and brings the results back. This one has all experts at hand.
class ExpertExchange {
 public:
  virtual ~ExpertExchange() = default;
  // Rows [R, C], each through its expert's MLP. `meanwhile` is other work, to run once while the rows travel.
  virtual Tensor run(const Tensor& rows, const ExpertMlps& mlps, const Routes& routes, FunctionRef<void()> meanwhile);
};

ExpertExchange& local_experts();

// Rows [R, C] back to [B, T, C]: each token's rows, weighted by fp32 gates [B, T, K] and summed.
Tensor combine_experts(const Tensor& rows, const Tensor& gates, const Routes& routes);
// The same without weights, as [N, C].
Tensor combine_experts(const Tensor& rows, const Routes& routes);

}  // namespace lathe
