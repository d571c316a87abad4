#include "apps/state_export.h"

#include <algorithm>
#include <vector>

#include "optim/groups.h"
#include "optim/state/codec.h"
#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/device.h"

namespace lathe {
namespace {

constexpr int64_t kChunk = 1024 * kQuantBlock;

struct StoredSlot {
  const StoredTensor* values;  // [units, ...]
  const StoredTensor* scales;  // int8 only: [units, quantization blocks]
  Encoding encoding;           // int8 only
  int64_t units;
  int64_t unit_size;
};

StoredSlot find_slot(const Checkpoint& checkpoint, const ParamInfo& param, const SlotSpec& spec) {
  const auto find = [&](const std::string& slot, int64_t per_unit) {
    const auto& params = checkpoint.manifest().params;
    if (params.contains(param.name) && params.at(param.name).state.contains(slot)) {
      const StoredTensor& stored = params.at(param.name).state.at(slot);
      if (stored.shape.numel() == param.units() * per_unit) return &stored;
    }
    reject("{}: the state {} of {} does not fit its config.yaml", checkpoint.folder().string(), slot, param.name);
  };
  const StoredTensor* values = find(spec.name, spec.shape.numel());
  return {values,
          values->dtype == DType::u8 ? find(spec.name + ".scales", ceil_div(spec.shape.numel(), kQuantBlock)) : nullptr,
          spec.kind == SlotKind::non_negative ? Encoding::non_negative_byte : Encoding::signed_byte, param.units(),
          spec.shape.numel()};
}

// The chunk of one unit that begins at element `first`.
std::vector<float> read_chunk(const Checkpoint& checkpoint, const StoredSlot& slot, int64_t unit, int64_t first) {
  const int64_t count = std::min(kChunk, slot.unit_size - first);
  const int64_t offset = unit * slot.unit_size + first;
  const auto read = [&](const StoredTensor& stored, DType type, int64_t from, int64_t size) {
    Tensor part = Tensor::empty(open_device(DeviceKind::cpu), {size}, type);
    checkpoint.read_elements(part, stored, from);
    return part;
  };
  if (slot.scales == nullptr) return read(*slot.values, DType::f32, offset, count).to_floats();

  const Tensor codes = read(*slot.values, DType::u8, offset, count);
  const int64_t block = unit * ceil_div(slot.unit_size, kQuantBlock) + first / kQuantBlock;
  const std::vector<float> scales = read(*slot.scales, DType::f32, block, ceil_div(count, kQuantBlock)).to_floats();
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = decode_byte(slot.encoding, codes.data<uint8_t>()[i], scales[i / kQuantBlock]);
  }
  return values;
}

// Only a stack of experts keeps the axis of units.
Shape whole_shape(const ParamInfo& param, const SlotSpec& spec) {
  Shape shape;
  if (param.batch_dims > 0) shape.push_back(param.units());
  for (const int64_t size : spec.shape) shape.push_back(size);
  return shape;
}

}  // namespace

int64_t write_whole_state(const std::filesystem::path& path, const Checkpoint& checkpoint,
                          const OptimizerConfig& config, const Registry& registry) {
  Metadata metadata = {{"step", std::to_string(checkpoint.run().position.step)},
                       {"optimizer_steps", std::to_string(checkpoint.manifest().optimizer_steps)}};
  std::vector<TensorHeading> headings;
  std::vector<StoredSlot> slots;
  const std::vector<ParamSettings> settings = param_settings(config, registry);
  for (size_t i = 0; i < settings.size(); ++i) {
    const ParamInfo& param = registry.params()[i];
    if (settings[i].rule != nullptr) metadata[param.name + "/rule"] = settings[i].rule->name;
    for (const SlotSpec& spec : settings[i].slots) {
      headings.push_back({param.name + "/" + spec.name, DType::f32, whole_shape(param, spec)});
      slots.push_back(find_slot(checkpoint, param, spec));
    }
  }
  if (slots.empty()) reject("{}: its optimizer keeps no state; leave out --state", checkpoint.folder().string());

  stream_safetensors(path, headings, metadata, [&](size_t i, OutputFile& file) {
    for (int64_t unit = 0; unit < slots[i].units; ++unit) {
      for (int64_t first = 0; first < slots[i].unit_size; first += kChunk) {
        const std::vector<float> values = read_chunk(checkpoint, slots[i], unit, first);
        file.write(values.data(), std::ssize(values) * size_of(DType::f32));
      }
    }
  });
  return std::ssize(slots);
}

}  // namespace lathe
