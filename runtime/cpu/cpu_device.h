#pragma once

#include "runtime/cpu/matmul/gemm.h"
#include "runtime/host/host_device.h"

namespace lathe::cpu {

// The fast CPU back end. Each family of kernels is in the file named after it.
class CpuDevice final : public HostDevice {
 public:
  explicit CpuDevice(GemmLibrary gemm_library) : HostDevice(DeviceKind::cpu), gemm_library_(gemm_library) {}

  std::string description() const override;
  std::vector<Library> libraries() const override;
  std::optional<double> peak_flops(DType type) const override;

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
  void activated_linear(const ActivatedLinear& args) override;
  SummedGradient activated_linear_backward(const ActivatedLinearBackward& args) override;
  void cross_entropy(const CrossEntropy& args) override;
  int64_t head_chunk_tokens(int64_t padded_vocab) const override;
  void grouped_matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& offsets,
                      bool accumulate) override;
  void grouped_outer_product(const GradientTarget& out, const Tensor& a, const Tensor& b,
                             const Tensor& offsets) override;
  void mix_forward(const Tensor& y, const RowMix& mix) override;
  void mix_backward(const Tensor& drows, const Tensor& dweights, const Tensor& dy, const RowMix& mix) override;

 private:
  GemmLibrary library_for(DType factors) const;

  GemmLibrary gemm_library_;
};

}  // namespace lathe::cpu
