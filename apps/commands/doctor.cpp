// lathe doctor: what this build can run on here, and whether it computes the right numbers there.
#include <fmt/core.h>

#include <array>
#include <stdexcept>

#include "apps/commands/commands.h"
#include "apps/terminal.h"
#include "apps/train/self_check.h"
#include "apps/version.h"
#include "dist/comm/nccl_communicator.h"
#include "dist/launch/launcher.h"
#include "runtime/base/text.h"
#include "runtime/cuda/driver/libraries.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/cuda/open.h"

namespace lathe {
namespace {

void list(const std::vector<Library>& libraries) {
  for (const Library& library : libraries) print_line(fmt::format("  {} {}", library.name, library.version));
}

void describe_device(const Device& device) {
  print_line(fmt::format("\n{}: {}", name_of(device.kind()), device.description()));
  print_line("  free memory: " + format_bytes(device.available_bytes()));
  for (const DType type : {DType::f32, DType::bf16}) {
    const std::optional<double> peak = device.peak_flops(type);
    print_line(
        fmt::format("  {} peak: {}", name_of(type), peak ? fmt::format("{:.3g} TFLOP/s", *peak / 1e12) : "unknown"));
  }
  list(device.libraries());
  if (device.kind() == DeviceKind::cuda) list({{"NCCL", nccl_version()}});
}

bool is_healthy(Device& device) {
  describe_device(device);
  print_line("  relative error of one training step, against the reference back end:");
  bool healthy = true;
  for (const CheckResult& result : run_self_check(device)) {
    print_line(fmt::format("    {:<6}  {}:{}", result.passed ? "ok" : "FAILED", result.name, result.errors));
    healthy = healthy && result.passed;
  }
  return healthy;
}

// A fast path that cannot run costs only speed. A wrong one is a bug, in lathe or in a library.
bool has_no_wrong_fast_path() {
  constexpr std::array kWords{"ok", "off", "refused", "FAILED"};
  print_line("  fast paths, against the plain ones:");
  bool sound = true;
  for (const auto& [name, verdict, detail] : cuda::check_fast_paths()) {
    print_line(fmt::format("    {:<7} {}{}{}", kWords.at(static_cast<size_t>(verdict)), name,
                           detail.empty() ? "" : ": ", detail));
    sound = sound && verdict != cuda::Verdict::wrong;
  }
  return sound;
}

}  // namespace

void doctor_command() {
  require_single_process();
  print_line(fmt::format("lathe {} (commit {})", version(), commit()));
  std::vector<std::string> problems;
  if (!is_healthy(open_device(DeviceKind::cpu))) problems.emplace_back("the CPU fails its self-check");

  const cuda::GpuStatus gpu = cuda::probe_gpu();
  if (gpu.state == cuda::GpuState::ready) {
    if (!is_healthy(open_device(DeviceKind::cuda))) problems.emplace_back("the GPU fails its self-check");
    if (!has_no_wrong_fast_path()) problems.emplace_back("a fast path of the GPU is wrong, and runs will avoid it");
  } else {
    print_line("\ncuda: " + gpu.detail);
    if (const std::vector<Library> libraries = cuda::library_versions(); !libraries.empty()) {
      list(libraries);
      list({{"NCCL", nccl_version()}});
    }
    if (gpu.state == cuda::GpuState::unusable) problems.emplace_back("there is a GPU, but it cannot be used");
  }
  if (!problems.empty()) throw std::runtime_error(join_words(problems, "and"));
  print_line("\nall checks passed");
}

}  // namespace lathe
