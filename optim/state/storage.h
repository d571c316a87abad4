// The memory of one slot, for many units, in whatever type `state_dtype` chose. No rule sees this.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "optim/segment.h"
#include "optim/state/codec.h"
#include "optim/state/slot.h"
#include "optim/step.h"

namespace lathe {

// A slot as kernels see it.
struct SlotView {
  void* data;
  float* scales;  // int8 only: one for each quantization block
  Encoding encoding;
  RandomStream noise;  // to be forked by the parameter's name

  // The element at `offset`, which lies in quantization block `block`.
  LATHE_HOST_DEVICE float load(int64_t offset, int64_t block) const {
    if (is_byte(encoding)) return decode_byte(encoding, static_cast<const uint8_t*>(data)[offset], scales[block]);
    return load_as_float(data, encoding == Encoding::fp32 ? DType::f32 : DType::bf16, offset);
  }
};

// Units lie end to end, in the order of their shards. Each starts a new quantization block.
class SlotStorage {
 public:
  // `specs` describes the same slot for each of `shards`; only their shapes may differ.
  SlotStorage(Device& device, StateType type, const std::vector<TrainedShard>& shards,
              const std::vector<SlotSpec>& specs);

  const std::string& name() const { return name_; }
  SlotView view(const Step& step) const;
  void append_to(std::vector<StateTensor>& tensors) const;

  // For shards of one shape: units [first, first + count) as fp32 [count, ...]. fp32 state is not copied.
  Tensor load(int64_t first, int64_t count) const;
  // Stores what load() returned. `segments` points to those units' entries on the device.
  void store(const Tensor& values, int64_t first, const Segment* segments, const Step& step) const;

 private:
  std::string name_;
  Shape unit_shape_;
  Encoding encoding_;
  Tensor data_;
  Tensor scales_;
  std::vector<StateTensor> by_param_;
};

}  // namespace lathe
