// A stand-in for runtime/cuda/attention/cudnn_attention.cpp that uses the reference loops. It tests when cuDNN is
// chosen and what follows if it fails, but not how we call it.
#include <cmath>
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

// x [B, T, heads, size] as the sequences that cuDNN is told of.
Tensor cut(const Tensor& x, const CudnnShape& shape) {
  return x.strided(x.shape().with(0, shape.batch).with(1, shape.time), x.strides().with(0, shape.time * x.stride(1)));
}

AttentionArgs on_host(const CudnnShape& shape, const AttentionArgs& args) {
  const auto of = [&](const Tensor& x) { return on_host(cut(x, shape)); };
  return {.out = of(args.out),
          .lse = on_host(args.lse.reshaped({shape.batch, shape.layout.heads, shape.time})),
          .q = of(args.q),
          .k = of(args.k),
          .v = of(args.v),
          .scale = args.scale,
          .mask = {.window = planted().cudnn == Cudnn::ignores_the_window ? 0 : shape.window}};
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

void cudnn_attention_forward(const CudnnShape& shape, const AttentionArgs& args) {
  count_launch();
  const emulator::DeviceAccess access;
  AttentionArgs host = on_host(shape, args);
  host.max_logits = empty_like(host.lse);
  reference().attention_forward(host);
  if (args.max_logits) {
    auto* const lse = host.lse.data<float>();
    auto* const largest = host.max_logits.data<float>();
    for (int64_t i = 0; i < host.lse.numel(); ++i) {
      if (planted().cudnn == Cudnn::doubles_max_logits) largest[i] *= 2;
      lse[i] = std::exp(lse[i] - largest[i]);
    }
    write_back(args.max_logits, host.max_logits);
  }
  write_back(cut(args.out, shape), host.out);
  write_back(args.lse, host.lse);
}

void cudnn_attention_backward(const CudnnShape& shape, const AttentionArgs& args, const AttentionGradients& gradients,
                              AttentionPass pass) {
  count_launch();
  if (planted().cudnn == Cudnn::ignores_the_gradient) return;
  const emulator::DeviceAccess access;
  const AttentionGradients d{cut(gradients.dq, shape), cut(gradients.dk, shape), cut(gradients.dv, shape),
                             cut(gradients.dout, shape)};
  const AttentionGradients host{on_host(d.dq), on_host(d.dk), on_host(d.dv), on_host(d.dout)};
  reference().attention_backward(on_host(shape, args), host);
  if (planted().cudnn == Cudnn::fickle || pass == AttentionPass::unordered_backward) {
    host.dv.at(host.dv.size(0) - 1).data<BFloat16>()->bits ^= ++calls % 4;
  }
  write_back(d.dq, host.dq);
  write_back(d.dk, host.dk);
  write_back(d.dv, host.dv);
}

}  // namespace lathe::cuda
