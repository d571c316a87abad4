// Rotary positions.
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/tasks.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/rope.cpp"
#include "runtime/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

// `angles` holds `half` cosines, then as many sines.
void rotate_heads(Values token, int64_t heads, int64_t head_dim, int64_t half, float* angles, float direction) {
  for_lanes(half, [&](Lanes at) LATHE_LANES {
    const Floats cosine = at.read(angles);
    const Floats sine = at.read(angles + half) * splat(direction);
    for (int64_t head = 0; head < heads; ++head) {
      const Values lower = token + head * head_dim;
      const Values upper = lower + half;
      const Floats x = at.read(lower);
      const Floats y = at.read(upper);
      at.write(lower, hn::NegMulAdd(y, sine, x * cosine));
      at.write(upper, hn::MulAdd(x, sine, y * cosine));
    }
  });
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(rotate_heads);

void CpuDevice::rope(const Tensor& qkv, const Tensor& table, const HeadLayout& layout, bool inverse) {
  const int64_t time = qkv.size(1);
  const int64_t heads = layout.heads + layout.kv_heads;
  const int64_t half = table.size(2);
  const MatrixView tokens{Values(qkv), layout.width()};
  parallel_rows(qkv.size(0) * time, layout.value_offset(), [&](int64_t token) {
    float* const angles = table.data<float>() + token % time * 2 * half;
    HWY_DYNAMIC_DISPATCH(rotate_heads)(tokens.row(token), heads, layout.head_dim, half, angles, inverse ? -1 : 1);
  });
}

}  // namespace lathe::cpu
#endif
