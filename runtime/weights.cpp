#include "runtime/weights.h"

#include <algorithm>
#include <utility>

#include "runtime/base/require.h"
#include "runtime/device.h"
#include "runtime/local_store.h"
#include "runtime/nan_check.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

const ParamInfo& first_in(const Registry& registry, int buffer) {
  return registry.params()[registry.buffers()[buffer].params[0]];
}

}  // namespace

const Shape& Param::shape() const {
  LATHE_REQUIRE(weights_ != nullptr, "this parameter was never declared");
  return weights_->registry().buffers()[buffer_].shape;
}

Tensor Param::value() const {
  if (weights_ == nullptr) return {};
  Tensor value = weights_->store().value(buffer_);
  NanCheck::expect(value, "the weights", first_in(weights_->registry(), buffer_).name);
  return value;
}

GradientTarget Param::gradient() const {
  if (weights_ == nullptr) return {};
  GradientTarget target = weights_->store().gradient(buffer_);
  NanCheck::expect(target.tensor, "the gradient", first_in(weights_->registry(), buffer_).name);
  return target;
}

bool Param::is_fp8() const {
  if (weights_ == nullptr || !weights_->fp8_) return false;
  const Role role = first_in(weights_->registry(), buffer_).role;
  return role != Role::embedding && role != Role::head && role != Role::router;
}

const char* name_of(Precision precision) { return precision.fp8 ? "fp8" : name_of(precision.compute); }

Tensor LayerState::value() const { return weights_ != nullptr ? weights_->layer_state().at(index_).tensor : Tensor(); }

Param ParamBlock::add(ParamInfo param, int64_t row_multiple) const {
  param.growth = growth_;
  return {*weights_, weights_->registry_to_extend().add_buffer(index_, {std::move(param)}, row_multiple)};
}

Param ParamBlock::add_fused(std::vector<ParamInfo> parts) const {
  for (ParamInfo& part : parts) part.growth = growth_;
  return {*weights_, weights_->registry_to_extend().add_buffer(index_, std::move(parts))};
}

ParamBlock ParamBlock::grown(Growth growth) const {
  ParamBlock block = *this;
  block.growth_ = growth;
  return block;
}

Registry& Weights::registry_to_extend() {
  LATHE_REQUIRE(!store_, "declare all parameters before allocating the weights");
  return registry_;
}

ParamBlock Weights::add_block(std::string name) { return {*this, registry_to_extend().add_block(std::move(name))}; }

LayerState Weights::add_state(std::string name, const Shape& shape) {
  LATHE_REQUIRE(!store_, "declare the state {} before allocating the weights", name);
  declared_state_.emplace_back(std::move(name), shape);
  return {*this, static_cast<int>(declared_state_.size()) - 1};
}

void Weights::allocate(Device& device, Precision precision) {
  attach(std::make_unique<LocalStore>(registry_, device, precision), precision.fp8);
}

void Weights::attach(std::unique_ptr<ParamStore> store, bool fp8) {
  LATHE_REQUIRE(!store_, "the weights are already allocated");
  LATHE_REQUIRE(!fp8 || store->dtype() == DType::bf16, "fp8 needs bf16 weights; set Precision::compute to bf16");
  fp8_ = fp8;
  store_ = std::move(store);
  for (const auto& [name, shape] : declared_state_)
    layer_state_.push_back({name, Tensor::zeros(store_->device(), shape)});
}

ParamStore& Weights::store() const {
  LATHE_REQUIRE(store_, "call Weights::allocate before using a parameter");
  return *store_;
}

void Weights::initialize(uint64_t seed) {
  constexpr int64_t kChunk = 1 << 20;
  Device& device = store().device();
  std::vector<float> values(kChunk);
  const Tensor staged = Tensor::empty(device, {kChunk});
  for (const Shard& shard : store_->shards()) {
    for (int64_t begin = 0; begin < shard.size(); begin += kChunk) {
      const int64_t count = std::min(kChunk, shard.size() - begin);
      initial_values(registry_.params()[shard.param], seed, shard.first + begin, std::span(values).first(count));
      device.upload(staged.raw(), values.data(), count * size_of(DType::f32));
      copy_into(shard.value().sliced(0, begin, begin + count), staged.sliced(0, 0, count));
    }
  }
  store_->values_replaced();
  for (const NamedTensor& state : layer_state_) fill(state.tensor, 0);
}

}  // namespace lathe
