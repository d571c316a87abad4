// QK-Clip (Kimi K2's MuonClip), as in NVIDIA/Megatron-LM: after the step, a head whose attention logits passed a
// threshold is scaled back to it. For each key head, with S the largest logit of its query heads in this step:
//
//   f = qk_clip / max(S, qk_clip)         query rows *= f^alpha          key rows *= f^(1 - alpha)
//
// A query's key is the next parameter of that role, and NAME.bias goes with NAME.weight. Where a query head has more
// rows than a key head, its first ones meet latent attention's rotary key. All heads share that key, so it stays, and
// those rows take all of f.
#pragma once

#include <map>
#include <vector>

#include "optim/groups.h"
#include "optim/segment.h"
#include "optim/step.h"

namespace lathe {

class QkClip {
 public:
  // Throws InputError if it could not act, or if something would undo it.
  QkClip(const OptimizerConfig& config, const Registry& registry, const std::vector<ParamSettings>& settings);

  // Throws unless the logits fit the model.
  void check(const MaxLogits& logits) const;
  // Scales the weights of `trained`, and adds to the changes that the step has recorded.
  void apply(const MaxLogits& logits, const SegmentTable& trained, const Step& step) const;

 private:
  // A weight or a bias that may be scaled.
  struct Target {
    size_t layer;  // counts the queries
    int64_t key_heads;
    int64_t heads;
    int64_t rotary_elements;  // at the start of each head
    double exponent;          // for the rest
  };

  void add(const Registry& registry, const std::vector<ParamSettings>& settings, int weight, Target target);
  double factor(const std::vector<float>& logits, const Target& target, int64_t head) const;

  double threshold_;
  std::vector<int64_t> query_heads_;  // by layer
  std::map<int, Target> targets_;     // by parameter
};

}  // namespace lathe
