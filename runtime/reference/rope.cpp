#include "runtime/reference/elements.h"
#include "runtime/reference/reference_device.h"

namespace lathe {

void ReferenceDevice::rope(const Tensor& qkv, const Tensor& table, const HeadLayout& layout, bool inverse) {
  const Elements<4> x(heads_of(qkv, 0, layout.heads + layout.kv_heads, layout.head_dim));
  const Elements<3> angles(table);
  const int64_t half = table.size(2);
  for (int64_t b = 0; b < qkv.size(0); ++b) {
    for (int64_t t = 0; t < qkv.size(1); ++t) {
      for (int64_t h = 0; h < layout.heads + layout.kv_heads; ++h) {  // the value heads come last, and stay
        for (int64_t i = 0; i < half; ++i) {
          const double cos = angles(t, 0, i);
          const double sin = inverse ? -angles(t, 1, i) : angles(t, 1, i);
          const double real = x(b, t, h, i);
          const double imaginary = x(b, t, h, i + half);
          x.set({b, t, h, i}, real * cos - imaginary * sin);
          x.set({b, t, h, i + half}, real * sin + imaginary * cos);
        }
      }
    }
  }
}

}  // namespace lathe
