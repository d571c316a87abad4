#include "apps/bench/ceilings.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "apps/bench/timing.h"
#include "runtime/random.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

double best_seconds(Device& device, const std::function<void()>& work) {
  double best = seconds_of(device, work);
  for (int repeat = 0; repeat < 7; ++repeat) best = std::min(best, seconds_of(device, work));
  return best;
}

}  // namespace

Ceilings::Ceilings(Device& device, DType type) : device_(device), matmul_speed_(matmul_speed(type)) {}

// Times a large square matmul.
double Ceilings::matmul_speed(DType type) {
  if (matmul_speed_by_type_.contains(type)) return matmul_speed_by_type_[type];
  int64_t side = 128;
  if (device_.kind() == DeviceKind::cpu) side = 1536;
  if (device_.kind() == DeviceKind::cuda) side = 8192;
  // A GPU draws less power on equal values, and so runs faster than on real ones. Each row is a window into the noise.
  std::vector<float> noise(2 * side);
  for (size_t i = 0; i < noise.size(); ++i) noise[i] = RandomStream(1, Purpose::checking).normal(i);
  const Tensor x = cloned(Tensor::from_floats(device_, {2 * side}, noise, type).strided({side, side}, {1, 1}));
  const Tensor out = empty_like(x);
  const double flops = 2 * std::pow(static_cast<double>(side), 3);
  return matmul_speed_by_type_[type] = flops / best_seconds(device_, [&] { matmul_into(out, x, x); });
}

// The measurement moves 12 bytes an element. In very small arrays it would time the start of a kernel instead.
double Ceilings::bandwidth(double bytes) {
  const double least = device_.kind() == DeviceKind::cuda ? 0x1p22 : 0x1p18;
  const double most = device_.kind() == DeviceKind::reference ? least : 0x1p26;
  const auto elements = static_cast<uint64_t>(std::clamp(bytes / 12, least, most));
  return bandwidth_over(static_cast<int64_t>(std::bit_floor(elements)));
}

double Ceilings::memory_bandwidth() { return bandwidth(std::numeric_limits<double>::infinity()); }

// Times a += b, which reads two arrays and writes one.
double Ceilings::bandwidth_over(int64_t elements) {
  if (bandwidths_.contains(elements)) return bandwidths_[elements];
  constexpr int64_t kBeyondAnyCache = 128 << 20;
  const Tensor a = Tensor::empty(device_, {std::min(elements, kBeyondAnyCache)});
  fill(a, 0.1f);
  const Tensor b = cloned(a);
  return bandwidths_[elements] = 3 * static_cast<double>(a.bytes()) / best_seconds(device_, [&] { add_into(a, a, b); });
}

}  // namespace lathe
