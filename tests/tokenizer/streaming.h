#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer.h"

namespace lathe {

struct Streamed {
  std::vector<int32_t> ids;
  size_t most_bytes_held = 0;
};

// Encodes a document that arrives `step` bytes at a time, cutting it wherever the tokenizer allows.
inline Streamed encode_streaming(const Tokenizer& tokenizer, std::string_view text, size_t step) {
  Streamed result;
  std::string held;
  for (size_t at = 0; at < text.size(); at += step) {
    held += text.substr(at, step);
    result.most_bytes_held = std::max(result.most_bytes_held, held.size());
    const size_t cut = tokenizer.safe_cut(held);
    tokenizer.encode_document({held.data(), cut}, result.ids);
    held.erase(0, cut);
  }
  tokenizer.encode_document(held, result.ids);
  return result;
}

}  // namespace lathe
