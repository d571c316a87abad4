// Transfer across width and depth (muP, Yang et al.; CompleteP, Dey et al.): the factors under which settings that were
// tuned on a base model suit one that is w times as wide and d times as deep. The model's own are in model/config.h.
//
// The aim is that a step changes each layer's output by as much at any size. A step of a hidden matrix is aligned with
// the matrix's input, so that change is lr ||u||_2 sqrt(cols / rows) times the input's RMS.
//
//   Adam-like   u is near rank 1 with an RMS of 1, so ||u||_2 = sqrt(rows cols):   lr / w for hidden matrices
//   spectral    u is orthogonal, so ||u||_2 = scale:                               lr goes as sqrt(rows / cols) / scale
//   Adam's eps  shrinks as the gradients do:                                       eps / (w d)
//   decay       lr wd stays the same
#pragma once

#include <cstdint>

#include "runtime/registry.h"

namespace lathe {

struct RuleConfig;

// What the factors depend on.
struct TransferTraits {
  enum class Length : uint8_t { adam_like, keller, match_adamw, spectral };  // the last three as in `update_scale`

  Length length = Length::adam_like;
  bool scales_eps = false;
  bool sums_over_all = false;  // so all the rule's parameters must share one eps
};

// A Rule that transfers also derives from this. Any other is refused for a parameter that has grown.
class Transfers {
 public:
  virtual ~Transfers() = default;
  virtual TransferTraits transfer_traits() const = 0;
};

inline double eps_factor(const ParamInfo& param) { return 1 / (param.growth.width * param.growth.depth); }

struct TransferFactors {
  double lr = 1;  // the weight decay is divided by it
  double eps = 1;
};

// For a parameter that `rule` and its graft train. Throws InputError if it has grown and no factors are known.
TransferFactors transfer_factors(const RuleConfig& rule, const ParamInfo& param);

}  // namespace lathe
