#include "runtime/cuda/driver/machine.h"

#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string_view>

namespace lathe::cuda {
namespace {

namespace fs = std::filesystem;

// CUDA reads the list up to its first entry that is neither an index nor an identifier.
bool all_gpus_hidden() {
  const char* setting = std::getenv("CUDA_VISIBLE_DEVICES");
  if (setting == nullptr) return false;
  const std::string_view list = setting;
  return std::isdigit(static_cast<unsigned char>(*setting)) == 0 && !list.starts_with("GPU-") &&
         !list.starts_with("MIG-");
}

bool is_gpu_node(const fs::path& node) {
  constexpr std::string_view kPrefix = "nvidia";
  const std::string name = node.filename();
  return name.starts_with(kPrefix) && std::isdigit(static_cast<unsigned char>(name[kPrefix.size()])) != 0;
}

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

// A card with the driver but no node in /dev belongs to another container, and one under vfio to a virtual machine.
bool is_gpu_without_driver(const fs::path& device) {
  if (first_word(device / "vendor") != "0x10de" || !first_word(device / "class").starts_with("0x03")) return false;
  std::error_code unbound;
  const fs::path driver = fs::read_symlink(device / "driver", unbound).filename();
  return driver != "nvidia" && driver != "vfio-pci";
}

bool any_entry(const fs::path& folder, bool (*test)(const fs::path&)) {
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    if (test(entry.path())) return true;
  }
  return false;
}

}  // namespace

GpuSign look_for_gpu(const std::string& root) {
  if (all_gpus_hidden()) return GpuSign::hidden;
  if (any_entry(fs::path(root) / "dev", is_gpu_node)) return GpuSign::device_node;
  if (any_entry(fs::path(root) / "sys/bus/pci/devices", is_gpu_without_driver)) return GpuSign::without_driver;
  return GpuSign::none;
}

GpuStatus without_gpu(GpuSign sign, const std::string& obstacle) {
  if (sign == GpuSign::none) return {GpuState::absent, "this machine has no NVIDIA GPU"};
  if (sign == GpuSign::hidden) return {GpuState::absent, "CUDA_VISIBLE_DEVICES hides every GPU"};
  if (sign == GpuSign::without_driver) {
    return {GpuState::unusable, "NVIDIA's kernel driver is not loaded for this machine's GPU; install the driver"};
  }
  return {GpuState::unusable, obstacle};
}

GpuStatus probe_gpu() { return probe_gpu(look_for_gpu()); }

}  // namespace lathe::cuda
