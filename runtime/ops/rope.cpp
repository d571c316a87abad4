#include <cmath>
#include <vector>

#include "runtime/ops/layers.h"
#include "runtime/ops/support.h"

namespace lathe {
namespace {

void rotate(const Tensor& qkv, const Tensor& angles, const HeadLayout& layout, bool inverse) {
  const Tensor rotated = qkv.sliced(2, 0, layout.value_offset());
  count_work(0, {&rotated, &rotated});
  qkv.device().rope(qkv, angles, layout, inverse);
}

}  // namespace

std::vector<double> rope_frequencies(int64_t head_dim, double theta) {
  LATHE_REQUIRE(head_dim % 2 == 0, "rope: the head size must be even, not {}", head_dim);
  std::vector<double> frequencies(head_dim / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = std::pow(theta, -static_cast<double>(i) / static_cast<double>(frequencies.size()));
  }
  return frequencies;
}

Tensor rope_table(Device& device, int64_t positions, const std::vector<double>& frequencies, double magnitude) {
  const int64_t half = std::ssize(frequencies);
  std::vector<float> table(positions * 2 * half);
  for (int64_t t = 0; t < positions; ++t) {
    for (int64_t i = 0; i < half; ++i) {
      const double angle = static_cast<double>(t) * frequencies[i];
      table[2 * t * half + i] = static_cast<float>(magnitude * std::cos(angle));
      table[(2 * t + 1) * half + i] = static_cast<float>(magnitude * std::sin(angle));
    }
  }
  return Tensor::from_floats(device, {positions, 2, half}, table);
}

Tensor rope_table(Device& device, int64_t positions, int64_t head_dim, double theta) {
  return rope_table(device, positions, rope_frequencies(head_dim, theta));
}

// A rotation's transpose is its inverse, so the gradient is rotated back and nothing needs saving.
Tensor rope(Tensor qkv, const HeadLayout& layout, const Tensor& table) {
  const Span span("rope");
  const bool in_place = is_reusable(qkv);
  Tensor y = packed_heads("rope", qkv, layout);
  LATHE_REQUIRE(
      table.dims() == 3 && table.size(0) >= qkv.size(1) && table.size(1) == 2 && 2 * table.size(2) <= layout.head_dim &&
          table.dtype() == DType::f32 && &table.device() == &qkv.device(),
      "rope: a table of {} does not fit {} positions of head size {}", describe(table), qkv.size(1), layout.head_dim);
  const Tensor angles = table.sliced(0, 0, qkv.size(1));
  if (!in_place) y = cloned(y);
  rotate(y, angles, layout, false);

  record({&qkv}, {}, {&y}, [angles, layout](Backward& pass) {
    Tensor d = pass.take();
    if (!is_reusable(d)) d = cloned(d);
    rotate(d, angles, layout, true);
    pass.give(0, std::move(d));
  });
  return y;
}

}  // namespace lathe
