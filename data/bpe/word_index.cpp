#include "data/bpe/word_index.h"

#include <xxhash.h>

#include <utility>

namespace lathe::bpe {
namespace {

uint32_t hash_of(std::string_view word) { return static_cast<uint32_t>(XXH3_64bits(word.data(), word.size())); }

}  // namespace

size_t WordIndex::slot_of(std::string_view wanted, uint32_t hash) const {
  const size_t mask = slots_.size() - 1;
  for (size_t at = hash & mask;; at = (at + 1) & mask) {
    const Slot slot = slots_[at];
    if (slot.index == kAbsent || (slot.hash == hash && word(slot.index) == wanted)) return at;
  }
}

int32_t WordIndex::find(std::string_view word) const { return slots_[slot_of(word, hash_of(word))].index; }

int32_t WordIndex::insert(std::string_view word) {
  if (2 * starts_.size() > slots_.size()) grow();
  const uint32_t hash = hash_of(word);
  Slot& slot = slots_[slot_of(word, hash)];
  if (slot.index == kAbsent) {
    slot = {hash, size()};
    text_ += word;
    starts_.push_back(text_.size());
  }
  return slot.index;
}

void WordIndex::grow() {
  for (const Slot slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
    if (slot.index != kAbsent) slots_[slot_of(word(slot.index), slot.hash)] = slot;
  }
}

}  // namespace lathe::bpe
