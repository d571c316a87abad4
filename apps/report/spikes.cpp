#include "apps/report/spikes.h"

#include <cmath>
#include <span>

#include "apps/report/statistics.h"

namespace lathe {
namespace {

constexpr size_t kWindow = 64;
constexpr double kDeviations = 7;
constexpr double kLongestPause = 16;

// The standard deviation, from the median absolute change between steps. Deviations from the median loss would count a
// falling curve's trend as noise. For normal noise, median |x - y| = 0.6745 sqrt(2) sigma.
double noise_of(std::span<const double> window) {
  std::vector<double> changes(window.size() - 1);
  for (size_t i = 0; i < changes.size(); ++i) changes[i] = std::abs(window[i + 1] - window[i]);
  return quantile_of(std::move(changes), 0.5) / 0.954;
}

bool stands_out(double loss, double median, std::span<const double> window) {
  const double rise = loss - median;
  if (window.size() < 10) return rise > 0.25 * std::abs(median);  // too few steps to tell the noise
  return rise > 0.05 * std::abs(median) && rise > kDeviations * noise_of(window);
}

}  // namespace

std::vector<Spike> find_spikes(const std::vector<StepLoss>& losses) {
  std::vector<Spike> spikes;
  std::vector<double> window;
  double last_high_step = 0;
  for (const StepLoss& now : losses) {
    const double median = window.empty() ? now.loss : quantile_of(window, 0.5);
    if (std::isinf(now.loss) || stands_out(now.loss, median, window)) {
      if (spikes.empty() || now.step - last_high_step > kLongestPause) spikes.push_back({now.step, now, median});
      if (now.loss > spikes.back().peak.loss) spikes.back().peak = now;
      last_high_step = now.step;
    }
    if (std::isfinite(now.loss)) window.push_back(now.loss);
    if (window.size() > kWindow) window.erase(window.begin());
  }
  return spikes;
}

}  // namespace lathe
