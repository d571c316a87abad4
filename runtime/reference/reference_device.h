// `device: reference`: every kernel as plain loops that follow the formula, with sums in double. It is what to read
// first, and the oracle that the fast back ends are tested against.
#pragma once

#include "runtime/host/host_device.h"

namespace lathe {

class ReferenceDevice : public HostDevice {
 public:
  ReferenceDevice() : HostDevice(DeviceKind::reference) {}

  std::string description() const override { return "plain loops"; }
  std::optional<double> peak_flops(DType /*type*/) const override { return std::nullopt; }

  void matmul(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options) override;
  void reduce(const Tensor& out, const Tensor& x, Reduction reduction, bool accumulate) override;
  void embedding_forward(const Tensor& out, const Tensor& table, const Tensor& ids) override;
  void embedding_backward(const Tensor& dtable, const Tensor& dy, const Tensor& ids) override;
  void norm_forward(const NormForward& args) override;
  void norm_backward(const NormBackward& args) override;
  void rope(const Tensor& qkv, const Tensor& table, const HeadLayout& layout, bool inverse) override;
  void attention_forward(const AttentionArgs& args) override;
  void attention_backward(const AttentionArgs& args, const AttentionGradients& gradients) override;
  void activation_forward(const Tensor& y, const Tensor& x, Activation activation) override;
  void activation_backward(const Tensor& dx, const Tensor& dy, const Tensor& x, Activation activation) override;
  void cross_entropy(const CrossEntropy& args) override;
  int64_t head_chunk_tokens(int64_t /*padded_vocab*/) const override { return 64; }
  void mix_forward(const Tensor& y, const RowMix& mix) override;
  void mix_backward(const Tensor& drows, const Tensor& dweights, const Tensor& dy, const RowMix& mix) override;
};

}  // namespace lathe
