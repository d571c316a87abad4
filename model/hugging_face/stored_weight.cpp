#include "model/hugging_face/stored_weight.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "runtime/base/integer.h"

namespace lathe {
namespace {

// E4M3 has 4 bits of exponent, biased by 7, and 3 of fraction. It has no infinity, and all ones are NaN.
float widen_e4m3(uint8_t code) {
  const int exponent = (code >> 3) & 15;
  const int fraction = code & 7;
  if (exponent == 15 && fraction == 7) return std::numeric_limits<float>::quiet_NaN();
  const float size = static_cast<float>(exponent == 0 ? 2 * fraction : (8 + fraction) << exponent) * 0x1p-10f;
  return code >= 128 ? -size : size;
}

}  // namespace

void HfStoredWeight::read(int64_t first, std::span<float> floats) const {
  const SafetensorsReader::Entry& entry = *values->entry;
  if (scales == nullptr) return values->file->read_floats(entry, first, floats);

  const int64_t count = std::ssize(floats);
  std::vector<uint8_t> codes(count);
  values->file->file().read(codes.data(), entry.offset + first, count);
  const int64_t cols = entry.shape[1];
  std::vector<float> row_scales(scales->entry->shape[1]);
  for (int64_t done = 0; done < count;) {
    const int64_t row = (first + done) / cols;
    scales->file->read_floats(*scales->entry, row / block[0] * std::ssize(row_scales), row_scales);
    for (int64_t col = (first + done) % cols; col < cols && done < count; ++col, ++done) {
      floats[done] = widen_e4m3(codes[done]) * row_scales[col / block[1]];
    }
  }
}

// The wanted rows of W [out, in] are a band of the stored columns.
void HfStoredWeight::read_transposed(int64_t matrix, int64_t first, std::span<float> floats) const {
  const int64_t in = values->entry->shape[-2];
  const int64_t out = values->entry->shape[-1];
  const int64_t first_row = first / in;
  std::vector<float> band(ceil_div(first + std::ssize(floats), in) - first_row);
  for (int64_t column = 0; column < in; ++column) {
    read((matrix * in + column) * out + first_row, band);
    for (int64_t row = 0; row < std::ssize(band); ++row) {
      const int64_t at = (first_row + row) * in + column - first;
      if (at >= 0 && at < std::ssize(floats)) floats[at] = band[row];
    }
  }
}

}  // namespace lathe
