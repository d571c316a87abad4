// Which GPU a rank takes.
#include "runtime/base/require.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/open.h"

namespace lathe::cuda {
namespace {

int selected = 0;

}  // namespace

int gpu_index() { return selected; }

int gpu_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

void select_gpu(int local_rank, int local_size) {
  LATHE_REQUIRE(local_rank >= 0 && local_rank < local_size, "local rank {} of {}", local_rank, local_size);
  const int count = gpu_count();
  if (count <= 1) return;
  if (count < local_size) {
    reject("{} ranks run on this host, which shows them {} GPUs; start one rank per GPU, or check CUDA_VISIBLE_DEVICES",
           local_size, count);
  }
  const cudaError_t status = cudaSetDevice(local_rank);
  if (status != cudaSuccess) {
    reject("GPU {} cannot be opened ({}); see with nvidia-smi what else is using it", local_rank,
           cudaGetErrorString(status));
  }
  selected = local_rank;
}

}  // namespace lathe::cuda
