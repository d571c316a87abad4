// The CUDA back end's entry points in a build without it.
#include <stdexcept>

#include "runtime/cuda/driver/libraries.h"
#include "runtime/cuda/driver/machine.h"
#include "runtime/cuda/driver/nvtx.h"
#include "runtime/cuda/fast_paths/choices.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/cuda/open.h"
#include "runtime/cudnn_shape.h"

namespace lathe::cuda {

int gpu_count() { return 0; }

void select_gpu(int /*local_rank*/, int /*local_size*/) {}

GpuStatus probe_gpu(GpuSign sign) {
  return without_gpu(sign, "this build has no CUDA; install the CUDA toolkit and configure with -DLATHE_CUDA=ON");
}

Device& open_gpu() { throw std::logic_error("this build has no CUDA"); }

bool has_cudnn_backward(const HeadLayout& /*layout*/) { return false; }

std::vector<Library> library_versions() { return {}; }

std::vector<FastPathReport> check_fast_paths() { return {}; }

std::vector<std::string> fast_paths_taken() { return {}; }

void without_fast_paths(const std::vector<std::string>& /*names*/, FunctionRef<void()> work) { work(); }

// NOLINTNEXTLINE(performance-unnecessary-value-param)
void set_choice_settings(ChoiceSettings /*settings*/) {}

std::vector<Choice> choices_in_use() { return {}; }

void push_nvtx_range(std::string_view /*name*/, bool /*backward*/) {}

void pop_nvtx_range() {}

}  // namespace lathe::cuda
