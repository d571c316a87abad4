// Tokens that are found by their spelling, before the text around them is split into words.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/function_ref.h"

namespace lathe::bpe {

struct AddedToken {
  std::string spelling;  // not empty
  int32_t id = 0;
  bool special = false;
  bool normalized = false;  // looked for after the normalizer has run
  bool lstrip = false;      // swallows the spaces before it
  bool rstrip = false;      // and after it

  bool operator==(const AddedToken&) const = default;
};

class AddedTokens {
 public:
  void add(AddedToken token);

  // Appends the id of each token in `text`, taking the leftmost and then the longest, and calls `encode_text` for what
  // lies between them.
  void encode(std::string_view text, bool with_special, FunctionRef<void(std::string_view)> encode_text,
              std::vector<int32_t>& ids) const;

  // Whether cutting a document between these bytes might change which tokens are found in it.
  bool may_join(uint8_t left, uint8_t right) const { return has_ordinary_ && joined_[left << 8 | right]; }

 private:
  const AddedToken* longest_at(std::string_view text) const;

  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // longest first
  std::bitset<1 << 16> joined_;
  bool has_ordinary_ = false;
};

}  // namespace lathe::bpe
