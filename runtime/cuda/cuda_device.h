#pragma once

#include "runtime/cuda/attention/cudnn_attention.h"
#include "runtime/cuda/driver/staging.h"
#include "runtime/cuda/driver/time_marks.h"
#include "runtime/device.h"

namespace lathe::cuda {

// The process's GPU. Each group of kernels is defined in the file of its name.
class CudaDevice final : public Device {
 public:
  CudaDevice();

  std::string description() const override;
  std::vector<Library> libraries() const override;
  int64_t available_bytes() const override;
  std::optional<double> peak_flops(DType type) const override;

  void upload(void* destination, const void* host_source, int64_t bytes) override;
  void download(void* host_destination, const void* source, int64_t bytes) override;
  void zero(void* destination, int64_t bytes) override;
  void synchronize() override;
  void mark_time() noexcept override { time_marks_.mark(); }
  std::vector<double> take_time_marks() override { return time_marks_.take(); }
  // Affects matmuls and triangular solves (matmul/realign.h), and turns off fast paths whose bits we do not control.
  void set_batch_invariant(bool invariant) override { batch_invariant_ = invariant; }
  void set_deterministic_attention(bool deterministic) override {
    attention_backward_ = deterministic ? AttentionPass::backward : AttentionPass::unordered_backward;
  }
  bool has_attention_workspace() const override;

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
  void fp8_cast(const Fp8Cast& args) override;
  void fp8_linear(const Tensor& y, const Tensor& x, const Tensor& weight, const Tensor& bias) override;
  void fp8_linear_backward(const Fp8LinearBackward& args) override;
  void cross_entropy(const CrossEntropy& args) override;
  int64_t head_chunk_tokens(int64_t padded_vocab) const override;
  void grouped_matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& offsets,
                      bool accumulate) override;
  void grouped_outer_product(const GradientTarget& out, const Tensor& a, const Tensor& b,
                             const Tensor& offsets) override;
  void mix_forward(const Tensor& y, const RowMix& mix) override;
  void mix_backward(const Tensor& drows, const Tensor& dweights, const Tensor& dy, const RowMix& mix) override;
  std::vector<Factorized> eigenvectors(const Tensor& q, const Tensor& s) override;
  std::vector<Factorized> orthogonal_factor(const Tensor& q, const Tensor& a) override;
  void solve_triangular(const Tensor& x, const Tensor& u, Side side) override;

 private:
  StagingRing staging_;
  TimeMarks time_marks_;
  bool batch_invariant_ = false;
  AttentionPass attention_backward_ = AttentionPass::backward;
};

}  // namespace lathe::cuda
