#include <algorithm>
#include <stdexcept>
#include <type_traits>

#include "optim/element/setup.h"
#include "optim/matrix_rule.h"
#include "optim/modifiers/modified_pass.h"
#include "runtime/base/error.h"
#include "runtime/for_each.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

struct GatherGradients {
  const Segment* segments;
  float* out;
  int64_t size;
  float scale;

  LATHE_HOST_DEVICE void operator()(int64_t unit, int64_t i) const {
    out[unit * size + i] = scale * segments[unit].grad[i];
  }
};

struct GatherWeights {
  const Segment* segments;
  float* out;
  int64_t size;

  LATHE_HOST_DEVICE void operator()(int64_t unit, int64_t i) const { out[unit * size + i] = segments[unit].weight(i); }
};

struct DrawProbes {
  const Segment* segments;
  float* out;
  RandomStream random;

  LATHE_HOST_DEVICE void operator()(int64_t unit, int64_t i) const {
    const Segment& segment = segments[unit];
    out[unit * segment.size + i] = random.fork(segment.name_hash).normal(segment.logical(i));
  }
};

// kPlain: the direction and the weights are fp32 and no change is recorded, so the loop has no branch and vectorises.
template <bool kPlain>
struct MoveWeights {
  const Segment* segments;
  const void* direction;
  DType direction_type;
  float scale;
  Decay decay;
  ScheduledValues scheduled;
  float grad_scale;
  RandomStream noise;
  bool record_change;

  LATHE_HOST_DEVICE void operator()(int64_t unit, int64_t i) const {
    const Segment& segment = segments[unit];
    const float u = scale * load_as_float(direction, kPlain ? DType::f32 : direction_type, unit * segment.size + i);
    const float before = kPlain ? segment.master[i] : segment.weight(i);
    const float after = segment.update.at(scheduled).new_weight(before, grad_scale * segment.grad[i], u, decay);

    if (kPlain || segment.master != nullptr) segment.master[i] = after;
    if (kPlain) return;
    if (segment.rounded != nullptr) segment.rounded[i] = segment.round_weight(after, i, noise.fork(segment.name_hash));
    if (record_change) segment.grad[i] = after - before;
  }
};

// The matrix rule's result as an element rule, whose slot is the direction.
struct GivenDirection {
  float scale;
  Decay decay;

  LATHE_HOST_DEVICE float update(const Element& e, float u) const { return e.step(scale * u, decay); }
};

}  // namespace

MatrixBatch::MatrixBatch(const RuleState& state, int64_t first, int64_t count, const Step& step)
    : state_(state),
      first_(first),
      step_(step),
      grad_(Tensor::empty(state.device, {count, shape().rows(), shape().cols()})),
      changed_slots_(state.slots.size()) {
  const int64_t size = shape().unit_size();
  for_each_index(grad_.device(), count, size, GatherGradients{segments(), grad_.data<float>(), size, step.grad_scale});
}

Tensor MatrixBatch::weights() const {
  Tensor copy = empty_like(grad_);
  const int64_t size = shape().unit_size();
  for_each_index(state_.device, copy.size(0), size, GatherWeights{segments(), copy.data<float>(), size});
  return copy;
}

Tensor MatrixBatch::per_unit(float WeightUpdate::* value) const {
  std::vector<float> values(grad_.size(0));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = state_.table.on_host()[first_ + i].update.at(step_.scheduled).*value;
  }
  return Tensor::from_floats(state_.device, {grad_.size(0), 1, 1}, values);
}

Tensor MatrixBatch::weight_decay() const {
  if (state_.modifiers.cautious_decay) {
    throw InputError("cautious_decay cannot act on " + shape().name +
                     ", whose rule applies the decay itself; remove it");
  }
  return per_unit(&WeightUpdate::weight_decay);
}

size_t MatrixBatch::index_of(const std::string& name) const {
  for (size_t i = 0; i < state_.slots.size(); ++i) {
    if (state_.slots[i].name() == name) return i;
  }
  throw std::logic_error("the rule uses slot " + name + ", which it did not declare for " + shape().name);
}

Tensor MatrixBatch::read_slot(const std::string& name) const {
  const size_t index = index_of(name);
  return changed_slots_[index] ? changed_slots_[index] : state_.slots[index].load(first_, grad_.size(0));
}

Tensor MatrixBatch::slot(const std::string& name) { return changed_slots_[index_of(name)] = read_slot(name); }

void MatrixBatch::store_slot(const std::string& name, const Tensor& values, int64_t begin, int64_t end) const {
  state_.slots[index_of(name)].store(values.sliced(0, begin, end), first_ + begin, segments() + begin, step_);
}

Tensor MatrixBatch::probe() const {
  Tensor noise = empty_like(grad_);
  if (!step_.recorded_probes) {
    const RandomStream random = RandomStream(step_.seed, Purpose::probe).fork(step_.t);
    for_each_index(noise.device(), noise.size(0), shape().unit_size(),
                   DrawProbes{segments(), noise.data<float>(), random});
    return noise;
  }
  for (int64_t i = 0; i < noise.size(0); ++i) {
    const Segment& segment = state_.table.on_host()[first_ + i];
    const auto shard = std::find_if(state_.shards.begin(), state_.shards.end(),
                                    [&](const Shard& candidate) { return candidate.param == segment.param; });
    copy_into(noise.at(i),
              step_.recorded_probes(*shard->info, step_.t).reshaped(noise.shape().with(0, -1)).at(segment.unit));
  }
  return noise;
}

void MatrixBatch::report(const std::string& name, const Tensor& values) const {
  if (!wants_metrics()) return;
  const std::vector<float> numbers = values.to_floats();
  for (int64_t i = 0; i < grad_.size(0); ++i) {
    step_.metrics->push_back({state_.table.on_host()[first_ + i].param, name, numbers.at(i)});
  }
}

void MatrixBatch::move_plainly(const Direction& direction) const {
  const Tensor u = contiguous(direction.u);
  const auto move = [&](auto plain) {
    for_each_index(u.device(), u.size(0), shape().unit_size(),
                   MoveWeights<decltype(plain)::value>{segments(), u.raw(), u.dtype(), direction.scale, direction.decay,
                                                       step_.scheduled, step_.grad_scale, step_.rounding("weights"),
                                                       wants_metrics()});
  };
  const bool is_plain = u.dtype() == DType::f32 && compute_type() == DType::f32 && !wants_metrics();
  is_plain ? move(std::true_type()) : move(std::false_type());
}

void MatrixBatch::move_as_elements(const Direction& direction) const {
  const Tensor u = contiguous(direction.u, DType::f32);
  const SegmentTable units(state_.table, first_, u.size(0));
  ElementPass pass = make_pass(state_, step_, 0);
  pass.segments = units.on_device();
  pass.slots[0] = {u.raw(), nullptr, Encoding::fp32, {}};
  const Tensor decay_scales = direction.decay_scales ? contiguous(direction.decay_scales, DType::f32) : Tensor();
  if (decay_scales && decay_scales.numel() != u.size(0)) {
    throw std::logic_error("the rule returned decay_scales of " + describe(decay_scales) + " for " + describe(u));
  }
  pass.decay_scales = decay_scales.data<float>();
  if (pass.modifiers.graft) pass.targets.graft_squares += first_;
  if (pass.modifiers.hyperball) pass.targets.radii += first_;
  run_step<1>(GivenDirection{direction.scale, direction.decay}, units, nullptr, pass, step_);
}

void MatrixBatch::finish(const Direction& direction) {
  if (direction.u.shape() != grad_.shape()) {
    throw std::logic_error("the rule returned " + describe(direction.u) + " for a gradient of " + describe(grad_));
  }
  state_.modifiers == Modifiers{} && !direction.decay_scales ? move_plainly(direction) : move_as_elements(direction);
  for (size_t i = 0; i < changed_slots_.size(); ++i) {
    if (changed_slots_[i]) state_.slots[i].store(changed_slots_[i], first_, segments(), step_);
  }
}

}  // namespace lathe
