#include "apps/bench/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "runtime/random.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

double best_seconds(Device& device, const std::function<void()>& work) {
  double best = seconds_of(device, work);
  for (int repeat = 0; repeat < 7; ++repeat) best = std::min(best, seconds_of(device, work));
  return best;
}

Tensor filled(Device& device, const Shape& shape, DType type) {
  Tensor x = Tensor::empty(device, shape, type);
  fill(x, 0.1f);
  return x;
}

}  // namespace

double seconds_of(Device& device, const std::function<void()>& work) {
  device.synchronize();
  const Clock::time_point start = Clock::now();
  work();
  device.synchronize();
  return seconds_since(start);
}

Timings time_in_turn(const std::vector<std::function<double()>>& variants, double seconds) {
  constexpr int64_t kEnoughRounds = 200;
  std::vector<std::vector<double>> samples(variants.size());
  Timings timings;
  const Clock::time_point start = Clock::now();
  while (timings.rounds == 0 || (timings.rounds < kEnoughRounds && seconds_since(start) < seconds)) {
    for (size_t i = 0; i < variants.size(); ++i) samples[i].push_back(variants[i]());
    ++timings.rounds;
  }
  for (std::vector<double>& times : samples) {
    std::ranges::sort(times);
    timings.medians.push_back((times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2);
  }
  return timings;
}

double measure_bandwidth(Device& device, int64_t elements) {
  constexpr int64_t kBeyondAnyCache = 128 << 20;
  const Tensor a = filled(device, {std::min(elements, kBeyondAnyCache)}, DType::f32);
  const Tensor b = cloned(a);
  return 3 * static_cast<double>(a.bytes()) / best_seconds(device, [&] { add_into(a, a, b); });
}

double measure_matmul_speed(Device& device, DType type) {
  int64_t side = 128;
  if (device.kind() == DeviceKind::cpu) side = 1536;
  if (device.kind() == DeviceKind::cuda) side = 8192;
  // A GPU draws less power on equal values, and so runs faster than on real ones. Each row is a window into the noise.
  std::vector<float> noise(2 * side);
  for (size_t i = 0; i < noise.size(); ++i) noise[i] = RandomStream(1, Purpose::checking).normal(i);
  const Tensor x = cloned(Tensor::from_floats(device, {2 * side}, noise, type).strided({side, side}, {1, 1}));
  const Tensor out = empty_like(x);
  return 2 * std::pow(static_cast<double>(side), 3) / best_seconds(device, [&] { matmul_into(out, x, x); });
}

}  // namespace lathe
