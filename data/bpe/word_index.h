#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lathe::bpe {

// Numbers distinct strings 0, 1, 2, ... in order of arrival. A flat hash table, without an allocation per string.
class WordIndex {
 public:
  static constexpr int32_t kAbsent = -1;

  int32_t size() const { return static_cast<int32_t>(starts_.size() - 1); }
  int64_t bytes() const { return std::ssize(text_); }
  std::string_view word(int32_t index) const {
    return {text_.data() + starts_[index], starts_[index + 1] - starts_[index]};
  }

  int32_t find(std::string_view word) const;
  // The word's index, which is the former size() if the word is new.
  int32_t insert(std::string_view word);

 private:
  struct Bucket {
    uint32_t hash = 0;
    int32_t index = kAbsent;
  };

  size_t bucket_of(std::string_view wanted, uint32_t hash) const;
  void grow();

  std::vector<Bucket> buckets_ = std::vector<Bucket>(16);  // a power of two, at most half full
  std::string text_;
  std::vector<size_t> starts_{0};
};

}  // namespace lathe::bpe
