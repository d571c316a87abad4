// A slot is one named tensor of optimizer state. Rules declare slots and see them as fp32, however they are stored.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/tensor.h"

namespace lathe {

enum class SlotKind : uint8_t { signed_values, non_negative, fp32_only };

struct SlotSpec {
  std::string name;
  SlotKind kind = SlotKind::signed_values;
  Shape shape;  // per unit

  bool operator==(const SlotSpec&) const = default;
};

// A graft's slots have this before their names.
inline constexpr const char* kGraftPrefix = "graft.";

// The name under which state_dtype knows the slot: a graft's m goes by m.
std::string type_key(const SlotSpec& slot);

enum class StateType : uint8_t { fp32, bf16, int8 };

const char* name_of(StateType type);

// The `state_dtype` key: one type for every slot that may be low-precision, or types by slot name.
struct StateTypes {
  StateType all = StateType::fp32;
  std::map<std::string, StateType> by_slot;

  StateType of(const SlotSpec& slot) const;
};

// int8 state keeps one fp32 scale for each quantization block, of this many elements.
inline constexpr int64_t kQuantBlock = 64;

// The slot of a segment that holds `count` of a unit's `unit_size` elements: its share, or a copy of a single value.
SlotSpec slot_share(SlotSpec slot, int64_t count, int64_t unit_size);

// The bytes that one unit's slot takes.
int64_t slot_bytes(const SlotSpec& slot, StateType type);

// One slot of one parameter shard as it is stored, for checkpoints. It is a view: writing to it restores state.
struct StateTensor {
  std::string param;
  std::string slot;  // "m"; int8 state adds "m.scales"
  Tensor tensor;     // contiguous: fp32, bf16, or uint8 codes

  // `tensor` is the elements from `first` on of the whole parameter's slot, whose shape is [units, ...].
  Shape whole_shape{};
  int64_t first = 0;
  // Each segment of a unit holds the unit's one value (Adam-mini's v). All restore it, but only the first saves it.
  bool is_copy = false;
};

}  // namespace lathe
