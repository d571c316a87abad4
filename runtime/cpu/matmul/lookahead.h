#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "runtime/base/integer.h"
#include "runtime/cpu/values.h"

namespace lathe::cpu {

// Prefetches a matrix into the L2 cache, a few cache lines at a time, over `turns` calls of take_turn().
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(MatrixView matrix, int64_t rows, int64_t cols, int64_t turns)
      : first_(matrix.first.bytes()),
        pitch_(matrix.row(1).bytes() - first_),
        row_bytes_(round_up((matrix.first + cols).bytes() - first_, kLineBytes)),
        rows_(rows),
        bytes_a_turn_(round_up(ceil_div(rows * row_bytes_, turns), kLineBytes)) {}

  [[gnu::always_inline]] void take_turn() {
    for (int64_t left = bytes_a_turn_; left > 0 && row_ < rows_;) {
      const std::byte* const row = first_ + row_ * pitch_;
      const int64_t end = std::min(row_bytes_, offset_ + left);
      for (int64_t at = offset_; at < end; at += kLineBytes) __builtin_prefetch(row + at, 0, 2);
      left -= end - offset_;
      row_ += end == row_bytes_ ? 1 : 0;
      offset_ = end == row_bytes_ ? 0 : end;
    }
  }

 private:
  static constexpr int64_t kLineBytes = 64;

  const std::byte* first_ = nullptr;
  int64_t pitch_ = 0;
  int64_t row_bytes_ = 0;
  int64_t rows_ = 0;
  int64_t bytes_a_turn_ = 0;
  int64_t row_ = 0;
  int64_t offset_ = 0;
};

}  // namespace lathe::cpu
