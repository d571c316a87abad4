#include "apps/bench/fast_path_gains.h"

#include <fmt/core.h>

#include <vector>

#include "apps/bench/timing.h"
#include "runtime/cuda/fast_paths/fast_paths.h"

namespace lathe {

std::string fast_path_gains(Device& device, bool deterministic_attention, const std::function<void()>& step,
                            double seconds) {
  std::vector<std::string> names;
  std::vector<std::function<double()>> variants;
  const auto add = [&](const std::string& name, const std::vector<std::string>& off, bool deterministic) {
    names.push_back(name);
    variants.emplace_back([&device, &step, off, deterministic] {
      double taken = 0;
      device.set_deterministic_attention(deterministic);
      cuda::without_fast_paths(off, [&] { taken = seconds_of(device, step); });
      return taken;
    });
  };
  step();
  add("as configured", {}, deterministic_attention);
  for (const std::string& path : cuda::fast_paths_taken()) {
    add("without " + path, {path}, deterministic_attention);
    if (path == "cudnn_attention") {
      add(fmt::format("train.deterministic_attention={}", !deterministic_attention), {}, !deterministic_attention);
    }
  }
  for (const auto& variant : variants) variant();  // the first call runs self-tests and picks kernels

  const Timings timings = time_in_turn(variants, seconds);
  std::string text = fmt::format("{:<40}{:>10}{:>8}\n", "step", "ms", "ratio");
  for (size_t i = 0; i < names.size(); ++i) {
    text += fmt::format("{:<40}{:>10.2f}{:>8.3f}\n", names[i], 1e3 * timings.medians[i],
                        timings.medians[i] / timings.medians[0]);
  }
  return text + fmt::format("medians of {} rounds", timings.rounds);
}

}  // namespace lathe
