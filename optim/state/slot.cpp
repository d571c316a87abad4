#include "optim/state/slot.h"

#include <array>
#include <cstring>

#include "runtime/base/integer.h"

namespace lathe {

const char* name_of(StateType type) {
  constexpr std::array kNames{"fp32", "bf16", "int8"};
  return kNames.at(static_cast<size_t>(type));
}

std::string type_key(const SlotSpec& slot) {
  return slot.name.starts_with(kGraftPrefix) ? slot.name.substr(std::strlen(kGraftPrefix)) : slot.name;
}

StateType StateTypes::of(const SlotSpec& slot) const {
  if (slot.kind == SlotKind::fp32_only) return StateType::fp32;
  const auto named = by_slot.find(type_key(slot));
  return named != by_slot.end() ? named->second : all;
}

SlotSpec slot_share(SlotSpec slot, int64_t count, int64_t unit_size) {
  if (count < unit_size) slot.shape = {ceil_div(count, unit_size / slot.shape.numel())};
  return slot;
}

int64_t slot_bytes(const SlotSpec& slot, StateType type) {
  const int64_t size = slot.shape.numel();
  if (type == StateType::int8) return size + 4 * ceil_div(size, kQuantBlock);
  return (type == StateType::bf16 ? 2 : 4) * size;
}

}  // namespace lathe
