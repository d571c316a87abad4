#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/param_store.h"
#include "runtime/registry.h"

namespace lathe {

class Weights;

// A layer's handle to one buffer of weights. It is resolved at each use, since a sharded block's weights come and
// go. A default-constructed Param is "absent" and tests false.
class Param {
 public:
  Param() = default;
  Param(Weights& weights, int buffer) : weights_(&weights), buffer_(buffer) {}

  explicit operator bool() const { return weights_ != nullptr; }
  const Shape& shape() const;
  // For an absent Param these return absent tensors.
  Tensor value() const;
  GradientTarget gradient() const;
  // Whether matmuls with it round their factors to fp8: with Precision::fp8, unless it is an embedding, head or router.
  bool is_fp8() const;

  Weights& weights() const { return *weights_; }
  int buffer() const { return buffer_; }
  bool operator==(const Param&) const = default;

 private:
  Weights* weights_ = nullptr;
  int buffer_ = -1;
};

// A layer's handle to a small fp32 tensor that it sets itself, such as a router's bias. It has no gradient, starts as
// zeros and is saved in checkpoints. Every rank holds all of it, and must make the same changes.
class LayerState {
 public:
  LayerState() = default;
  LayerState(const Weights& weights, int index) : weights_(&weights), index_(index) {}

  // Absent for a default-constructed handle.
  Tensor value() const;

 private:
  const Weights* weights_ = nullptr;
  int index_ = -1;
};

// A handle to one block, through which its layers declare their parameters.
class ParamBlock {
 public:
  ParamBlock(Weights& weights, int index) : weights_(&weights), index_(index) {}

  Param add(ParamInfo param, int64_t row_multiple = 1) const;
  // Several parameters in one buffer, stacked by rows, so that one matmul serves them all.
  Param add_fused(std::vector<ParamInfo> parts) const;

  // The same block, for declaring the parameters of a model that has grown.
  ParamBlock grown(Growth growth) const;

  Weights& weights() const { return *weights_; }
  int index() const { return index_; }

 private:
  Weights* weights_;
  int index_;
  Growth growth_;
};

struct Precision {
  DType compute = DType::f32;  // of weights and activations: fp32 or bf16
  bool master_weights = true;  // in bf16: keep fp32 copies to update, or else round each update stochastically
  bool fp8 = false;            // in bf16: linear layers and experts round their factors to fp8 (fp8.h)
};

// "fp32", "bf16" or "fp8".
const char* name_of(Precision precision);

// A model's parameters: first declared, which fills the registry, and then given a place to live.
class Weights {
 public:
  Weights() = default;
  Weights(const Weights&) = delete;  // handles point here
  Weights& operator=(const Weights&) = delete;

  ParamBlock resident_block() { return {*this, Registry::kResidentBlock}; }
  ParamBlock add_block(std::string name);
  LayerState add_state(std::string name, const Shape& shape);
  const Registry& registry() const { return registry_; }

  // Puts everything on one device, as zeros.
  void allocate(Device& device, Precision precision = {});
  // Or hands the weights to another kind of store.
  void attach(std::unique_ptr<ParamStore> store, bool fp8 = false);
  // Draws the initial values.
  void initialize(uint64_t seed);

  ParamStore& store() const;
  // Of all layers, once the weights have a place.
  const std::vector<NamedTensor>& layer_state() const { return layer_state_; }

 private:
  friend class Param;
  friend class ParamBlock;
  Registry& registry_to_extend();

  Registry registry_;
  std::unique_ptr<ParamStore> store_;
  bool fp8_ = false;
  std::vector<std::pair<std::string, Shape>> declared_state_;
  std::vector<NamedTensor> layer_state_;
};

// What Weights::allocate takes for weights, master copies and gradients.
int64_t weight_and_gradient_bytes(const Registry& registry, Precision precision);

}  // namespace lathe
