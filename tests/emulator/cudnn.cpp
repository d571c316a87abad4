// A stand-in for runtime/cuda/attention/cudnn_attention.cpp that uses the reference loops. It tests when cuDNN is
// chosen and what follows if it fails, but not how we call it.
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

// Returns the same view of a copy, which holds everything from the view's first element to its last.
Tensor on_host(const Tensor& x) {
  int64_t count = 1;
  for (int dim = 0; dim < x.dims(); ++dim) count += (x.size(dim) - 1) * x.stride(dim);
  const Tensor copy = Tensor::empty(reference(), {count}, x.dtype());
  std::memcpy(copy.raw(), x.raw(), copy.bytes());
  return copy.strided(x.shape(), x.strides());
}

AttentionArgs on_host(const AttentionArgs& args) {
  return {on_host(args.out), on_host(args.lse), on_host(args.q), on_host(args.k), on_host(args.v), args.scale};
}

// A row at a time, since what lies between the rows belongs to other views.
void write_back(const Tensor& x, const Tensor& copy) {
  if (x.is_contiguous()) {
    std::memcpy(x.raw(), copy.raw(), x.bytes());
  } else {
    for (int64_t i = 0; i < x.size(0); ++i) write_back(x.at(i), copy.at(i));
  }
}

void count_launch() {
  cudnn_version();
  ++emulator::counters().launches;
  ++emulator::counters().cudnn_calls;
}

int calls = 0;  // counts the calls whose last bits vary

}  // namespace

std::string cudnn_front_end_version() { return "0.0.0"; }
std::string nvrtc_version() { return "0.0"; }

std::string cudnn_version() {
  if (planted().cudnn == Cudnn::not_installed) throw InputError("cannot load libcudnn.so.9");
  return "0.0.0";
}

void cudnn_attention_forward(const AttentionArgs& args) {
  count_launch();
  const emulator::DeviceAccess access;
  const AttentionArgs host = on_host(args);
  reference().attention_forward(host);
  write_back(args.out, host.out);
  write_back(args.lse, host.lse);
}

void cudnn_attention_backward(const AttentionArgs& args, const AttentionGradients& gradients, AttentionPass pass) {
  count_launch();
  if (planted().cudnn == Cudnn::ignores_the_gradient) return;
  const emulator::DeviceAccess access;
  const AttentionGradients host{on_host(gradients.dq), on_host(gradients.dk), on_host(gradients.dv),
                                on_host(gradients.dout)};
  reference().attention_backward(on_host(args), host);
  if (planted().cudnn == Cudnn::fickle || pass == AttentionPass::unordered_backward) {
    host.dv.at(host.dv.size(0) - 1).data<BFloat16>()->bits ^= ++calls % 4;
  }
  write_back(gradients.dq, host.dq);
  write_back(gradients.dk, host.dk);
  write_back(gradients.dv, host.dv);
}

}  // namespace lathe::cuda
