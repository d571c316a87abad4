#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "model/hugging_face/weight_files.h"

namespace lathe {

// A tensor in a file, read as floats. An fp8 matrix has codes and scales: w[i, j] = code[i, j] scale[i / a, j / b],
// for blocks of a x b. Those at the edges may be smaller.
struct HfStoredWeight {
  const HfWeightFiles::Stored* values = nullptr;
  const HfWeightFiles::Stored* scales = nullptr;  // only for fp8
  std::array<int64_t, 2> block{};

  // Elements [first, first + floats.size()).
  void read(int64_t first, std::span<float> floats) const;
  // The same of the transpose of one of its matrices.
  void read_transposed(int64_t matrix, int64_t first, std::span<float> floats) const;
};

}  // namespace lathe
