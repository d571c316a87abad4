// cuDNN's entry points in a CUDA build without it.
#include "runtime/base/error.h"
#include "runtime/cuda/attention/cudnn_attention.h"

namespace lathe::cuda {
namespace {

[[noreturn]] void not_built() {
  throw InputError("this build lacks cuDNN's front end; run scripts/setup.sh and build again");
}

}  // namespace

std::string cudnn_front_end_version() { not_built(); }
std::string cudnn_version() { not_built(); }
std::string nvrtc_version() { not_built(); }
void cudnn_attention_forward(const CudnnShape&, const AttentionArgs&) { not_built(); }
void cudnn_attention_backward(const CudnnShape&, const AttentionArgs&, const AttentionGradients&, AttentionPass) {
  not_built();
}
int64_t build_cudnn_plan(const CudnnShape&, AttentionPass, const DescribedCard&) { not_built(); }

}  // namespace lathe::cuda
