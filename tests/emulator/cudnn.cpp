// A stand-in for runtime/cuda/attention/cudnn_attention.cpp, by the reference loops. It shows when cuDNN is chosen and
// what follows if it fails, and nothing of how it is called.
#include <cstring>

#include "runtime/base/error.h"
#include "runtime/cuda/attention/cudnn_attention.h"
#include "runtime/device.h"
#include "tests/emulator/gpu.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/planted.h"

namespace lathe::cuda {
namespace {

using emulator::Cudnn;
using emulator::planted;

Device& reference() { return open_device(DeviceKind::reference); }

Tensor on_host(const Tensor& x) {
  Tensor copy = Tensor::empty(reference(), x.shape(), x.dtype());
  std::memcpy(copy.raw(), x.raw(), x.bytes());
  return copy;
}

void write_back(const Tensor& x, const Tensor& copy) { std::memcpy(x.raw(), copy.raw(), x.bytes()); }

void count_launch() {
  cudnn_version();
  ++emulator::counters().launches;
  ++emulator::counters().cudnn_calls;
}

int calls = 0;  // whose last bits vary

}  // namespace

std::string cudnn_front_end_version() { return "0.0.0"; }
std::string nvrtc_version() { return "0.0"; }

std::string cudnn_version() {
  if (planted().cudnn == Cudnn::not_installed) throw InputError("cannot load libcudnn.so.9");
  return "0.0.0";
}

void cudnn_attention_forward(const Tensor& out, const Tensor& lse, const Tensor& qkv, const HeadLayout& layout) {
  count_launch();
  const emulator::DeviceAccess access;
  const Tensor results[] = {on_host(out), on_host(lse)};
  reference().attention_forward(results[0], results[1], on_host(qkv), layout);
  write_back(out, results[0]);
  write_back(lse, results[1]);
}

void cudnn_attention_backward(const Tensor& dqkv, const Tensor& dout, const Tensor& out, const Tensor& lse,
                              const Tensor& qkv, const HeadLayout& layout, AttentionPass pass) {
  count_launch();
  if (planted().cudnn == Cudnn::ignores_the_gradient) return;
  const emulator::DeviceAccess access;
  const Tensor result = on_host(dqkv);
  reference().attention_backward(result, on_host(dout), on_host(out), on_host(lse), on_host(qkv), layout);
  if (planted().cudnn == Cudnn::fickle || pass == AttentionPass::unordered_backward) {
    result.data<BFloat16>()[result.numel() - 1].bits ^= ++calls % 4;
  }
  write_back(dqkv, result);
}

}  // namespace lathe::cuda
