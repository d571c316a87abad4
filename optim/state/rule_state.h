// An Updater owns one rule's state for a set of parameters, and applies the rule to all of them at once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "optim/state/slot.h"
#include "runtime/param_store.h"
#include "runtime/random.h"
#include "runtime/registry.h"

namespace lathe {

// One slot of one shard's state as it is stored, for checkpoints. It is a view: writing to it restores state.
struct StateTensor {
  std::string param;
  std::string slot;  // "m"; int8 state adds "m.scales"
  Tensor tensor;     // contiguous: fp32, bf16, or uint8 codes

  // `tensor` is the elements from `first` on of the whole parameter's slot, whose shape is [units, ...].
  Shape whole_shape{};
  int64_t first = 0;
  // Several shards of a unit each hold its one value (Adam-mini's v). All restore it, but only the first saves it.
  bool is_copy = false;
};

// Supplies recorded probe noise, shaped like the parameter.
using ProbeSource = std::function<Tensor(const ParamInfo& param, int64_t step)>;

// A shard, which is whole units or a part of one, with the settings that routing gave it.
struct Piece {
  const ParamInfo* param = nullptr;
  Shard shard;
  double lr = 0;
  double weight_decay = 0;

  // The piece is units() runs of run_size() elements, which start at begin() within their units.
  int64_t run_size() const { return std::min(shard.size(), param->unit_size()); }
  int64_t units() const { return shard.size() / run_size(); }
  int64_t begin() const { return shard.first % param->unit_size(); }
};

struct UpdaterSetup {
  Device& device;
  DType compute;  // the type that the model trains in
  StateTypes state_types;
  std::vector<Piece> pieces;  // none, if this rank owns nothing of the rule's
  ParamStore* peers;          // set if the rule sums over units that other ranks may hold parts of
};

// A figure that a rule reports about one unit, or one piece of it. Those of a parameter are averaged.
struct RuleMetric {
  int param = 0;
  std::string name;
  double value = 0;
};

struct Step {
  int64_t t = 1;  // counts updates, from 1
  float lr_factor = 1;
  float grad_scale = 1;  // clipping: gradients are scaled as they are read
  uint64_t seed = 0;
  // If set, receives the rule's figures, and each gradient is replaced by its weights' change, for measuring.
  std::vector<RuleMetric>* metrics = nullptr;
  ProbeSource recorded_probes;

  // The noise that rounds a slot, or "weights", in this step.
  RandomStream rounding(std::string_view what) const {
    return RandomStream(seed, Purpose::rounding).fork(t).fork(hash_name(what));
  }
};

class Updater {
 public:
  virtual ~Updater() = default;
  virtual void step(const Step& step) = 0;
  virtual void append_state(std::vector<StateTensor>& state) const = 0;
};

}  // namespace lathe
