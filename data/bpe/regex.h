#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "runtime/base/function_ref.h"

namespace lathe::bpe {

// A Split pre-tokenizer's pattern that is not among those of patterns.h, run by Oniguruma as in the `tokenizers`
// library.
class Regex {
 public:
  // Throws InputError for a bad pattern, and in a build without Oniguruma.
  explicit Regex(const std::string& pattern);

  // Reports the end of each match and of each gap between matches, in order.
  void split(std::string_view text, FunctionRef<void(const char*)> end_word) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace lathe::bpe
