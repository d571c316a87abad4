#include "optim/state/storage.h"

#include "runtime/for_each.h"

namespace lathe {
namespace {

Encoding encoding_of(const SlotSpec& slot, StateType type) {
  if (type == StateType::int8)
    return slot.kind == SlotKind::non_negative ? Encoding::non_negative_byte : Encoding::signed_byte;
  return type == StateType::bf16 ? Encoding::bf16 : Encoding::fp32;
}

Shape stacked(int64_t count, const Shape& unit) {
  Shape shape{count};
  for (const int64_t size : unit) shape.push_back(size);
  return shape;
}

// Consecutive units of one size in storage, beside their fp32 values.
struct Units {
  SlotView slot;
  float* values;
  int64_t first;
  int64_t size;

  LATHE_HOST_DEVICE float& value(int64_t unit, int64_t i) const { return values[unit * size + i]; }
  LATHE_HOST_DEVICE int64_t offset(int64_t unit, int64_t i) const { return (first + unit) * size + i; }
  LATHE_HOST_DEVICE int64_t block(int64_t unit, int64_t i) const {
    return (first + unit) * ceil_div(size, kQuantBlock) + i / kQuantBlock;
  }
};

struct Decode : Units {
  LATHE_HOST_DEVICE void operator()(int64_t unit, int64_t i) const {
    value(unit, i) = slot.load(offset(unit, i), block(unit, i));
  }
};

struct FindScales : Units {
  LATHE_HOST_DEVICE void operator()(int64_t unit, int64_t index) const {
    const int64_t begin = index * kQuantBlock;
    float scale = 0;
    for (int64_t i = begin; i < begin + kQuantBlock && i < size; ++i) scale = larger(scale, fabsf(value(unit, i)));
    slot.scales[block(unit, begin)] = scale;
  }
};

struct Encode : Units {
  const Segment* segments;

  LATHE_HOST_DEVICE void operator()(int64_t unit, int64_t i) const {
    const uint32_t noise = slot.noise.fork(segments[unit].name_hash).cheap_bits(segments[unit].unit * size + i);
    if (slot.encoding == Encoding::bf16) {
      static_cast<BFloat16*>(slot.data)[offset(unit, i)] = round_stochastically(value(unit, i), noise);
    } else {
      static_cast<uint8_t*>(slot.data)[offset(unit, i)] =
          encode_byte(slot.encoding, value(unit, i), slot.scales[block(unit, i)], noise);
    }
  }
};

}  // namespace

SlotStorage::SlotStorage(Device& device, StateType type, const std::vector<TrainedShard>& shards,
                         const std::vector<SlotSpec>& specs)
    : name_(specs.at(0).name), unit_shape_(specs[0].shape), encoding_(encoding_of(specs[0], type)) {
  std::vector<Shape> shares;
  int64_t elements = 0;
  int64_t blocks = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    shares.push_back(slot_share(specs[i], shards[i].segment_size(), shards[i].info->unit_size()).shape);
    elements += shards[i].segments() * shares[i].numel();
    blocks += shards[i].segments() * ceil_div(shares[i].numel(), kQuantBlock);
  }
  const DType wide = encoding_ == Encoding::bf16 ? DType::bf16 : DType::f32;
  data_ = Tensor::zeros(device, {elements}, is_byte(encoding_) ? DType::u8 : wide);
  if (is_byte(encoding_)) scales_ = Tensor::zeros(device, {blocks});

  elements = blocks = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const TrainedShard& shard = shards[i];
    const ParamInfo& param = *shard.info;
    const int64_t unit = shard.first / param.unit_size();
    const int64_t per_unit = specs[i].shape.numel();
    const int64_t begin = shard.begin() == 0 ? 0 : shard.begin() / (param.unit_size() / per_unit);
    // The next part of `storage`, which is `share` of each unit's `whole`, from `start` on.
    const auto add = [&](const std::string& slot, const Tensor& storage, int64_t& used, const Shape& share,
                         const Shape& whole, int64_t start) {
      const Shape shape = stacked(shard.segments(), share);
      by_param_.push_back({param.name, slot, storage.sliced(0, used, used + shape.numel()).reshaped(shape),
                           stacked(param.units(), whole), unit * whole.numel() + start,
                           per_unit == 1 && shard.begin() > 0});
      used += shape.numel();
    };
    add(name_, data_, elements, shares[i], specs[i].shape, begin);
    if (!scales_) continue;
    add(name_ + ".scales", scales_, blocks, {ceil_div(shares[i].numel(), kQuantBlock)},
        {ceil_div(per_unit, kQuantBlock)}, begin / kQuantBlock);
  }
}

SlotView SlotStorage::view(const Step& step) const {
  return {data_.raw(), scales_.data<float>(), encoding_, step.rounding(name_)};
}

void SlotStorage::append_to(std::vector<StateTensor>& tensors) const {
  tensors.insert(tensors.end(), by_param_.begin(), by_param_.end());
}

Tensor SlotStorage::load(int64_t first, int64_t count) const {
  const int64_t size = unit_shape_.numel();
  const Shape shape = stacked(count, unit_shape_);
  if (encoding_ == Encoding::fp32) return data_.sliced(0, first * size, (first + count) * size).reshaped(shape);
  Tensor values = Tensor::empty(data_.device(), shape);
  for_each_index(data_.device(), count, size, Decode{{view({}), values.data<float>(), first, size}});
  return values;
}

void SlotStorage::store(const Tensor& values, int64_t first, const Segment* segments, const Step& step) const {
  if (encoding_ == Encoding::fp32) return;
  const Units units{view(step), values.data<float>(), first, unit_shape_.numel()};
  if (scales_) for_each_index(data_.device(), values.size(0), ceil_div(units.size, kQuantBlock), FindScales{units});
  for_each_index(data_.device(), values.size(0), units.size, Encode{units, segments});
}

}  // namespace lathe
