// What a back end computes. runtime/reference/ is the specification of each kernel; cpu/ and cuda/ hold the fast
// versions under the same file names. Arguments are checked above this interface, in ops/ and tensor_math.h.
//
// Letters: B batch, T time, N = B T tokens, C width, H heads, D head size, V vocabulary; E experts, K of them for
// each token, and so R = N K rows.
// Unless a comment says otherwise:
//   - tensors are contiguous and not empty, aligned only to their element size, and outputs come first;
//   - activations and weights of one call share a type, fp32 or bf16; arithmetic and sums are fp32;
//   - a NaN in an input reaches the outputs that depend on it;
//   - the same inputs give the same bits, whatever the thread count or the rest of the batch (for cuBLASLt: the
//     same inputs give the same bits).
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/attention_args.h"
#include "runtime/tensor.h"

namespace lathe {

// A parameter's fp32 gradient. Its first writer in a step overwrites it, and later ones add.
struct GradientTarget {
  Tensor tensor;  // absent: not wanted
  bool accumulate = false;
};

// The gradient of an activation [..., C]. A bias's gradient is the sum of its rows. The kernel that writes
// the rows can sum them as it goes, which saves a pass over memory.
struct SummedGradient {
  Tensor values{};
  Tensor partial_sums{};  // optional: fp32 [n, C], whose rows add up to what the rows of `values` do
};

// Where a square factor may be other than zero. The diagonal belongs to both triangles.
enum class Triangle : uint8_t { both, upper, lower };

struct MatmulOptions {
  float alpha = 1;
  float beta = 0;          // at 0 nothing is read, so `out` may hold garbage
  Tensor addend{};         // what beta scales, with out's shape, strides and type; absent: out itself
  Tensor bias{};           // [n] of out's type, added to every row; not with a batch
  bool symmetric = false;  // a promise that the result is symmetric, so half of it may be mirrored
  // Promises that a factor is stored with zeros in its other triangle, so that they may be skipped.
  Triangle a_triangle = Triangle::both;
  Triangle b_triangle = Triangle::both;
  bool allow_tf32 = false;  // a GPU may round fp32 factors to 10 bits of fraction, and use its tensor cores
};

enum class Reduction : uint8_t { sum, sum_squares, sum_abs, max, max_abs };
enum class NormKind : uint8_t { layer, rms };

// element_math.h has the functions. A gated one takes [..., 2F], gate then up, to f(gate) * up.
enum class Activation : uint8_t { gelu, swiglu, gelu_exact, geglu, relu2 };
constexpr bool is_gated(Activation activation) {
  return activation == Activation::swiglu || activation == Activation::geglu;
}

// Rows are addressed as [R0, R1, C] with a unit last stride, so that the heads inside a packed projection can be
// normalized where they lie. All row tensors of one call have the same strides.
struct NormForward {
  NormKind kind = NormKind::rms;
  float eps = 0;
  float offset = 0;  // the gain is offset + weight
  Tensor y{};        // (s - mean) * rstd * gain + bias, with s = x + residual; RMSNorm takes mean = 0
  Tensor sum{};      // s; present exactly when residual is. The norm is taken of s as stored, after rounding
  Tensor stats{};    // fp32 [R0 R1, 2]: mean and rstd = 1 / sqrt(variance + eps)
  Tensor x{};
  Tensor residual{};  // optional
  Tensor weight{};    // [C]
  Tensor bias{};      // [C], optional
};

struct NormBackward {
  NormKind kind = NormKind::rms;
  float offset = 0;
  Tensor dx{};  // the gradient through the norm, plus dsum; may be the same memory as dy or dsum
  GradientTarget dweight{};
  GradientTarget dbias{};  // optional
  Tensor dy{};
  Tensor dsum{};  // optional: the gradient that reached s by other paths
  Tensor x{};     // s, what was normalized
  Tensor stats{};
  Tensor weight{};
  Tensor* partial_sums = nullptr;  // optional: where a back end may put those of dx (see SummedGradient)
};

// h = x weight' + bias, and y = activation(h), with activation_forward's shapes.
struct ActivatedLinear {
  Tensor y{};
  Tensor h{};
  Tensor x{};       // [N, C]
  Tensor weight{};  // [F, C], or [2F, C] if it is gated
  Tensor bias{};    // optional
  Activation activation = Activation::gelu;
};

// The gradient of h, where dy is that of activation(h) next_weight'. Both h and scratch may be overwritten.
struct ActivatedLinearBackward {
  Tensor h{};
  Tensor scratch{};      // laid out like activation(h)
  Tensor dy{};           // [N, C]
  Tensor next_weight{};  // [C, F]
  Activation activation = Activation::gelu;
  bool wants_partial_sums = false;
};

// Keeps each logit z within (-c, c), as c tanh(z / c) or c z / sqrt(z^2 + c^2).
struct LogitCap {
  enum class Kind : uint8_t { tanh, sqrt };
  float limit = 0;  // c; 0: no cap
  Kind kind = Kind::tanh;
};

// With u the capped logits of a row, and L = log(sum(exp(u[:vocab]))), the row's loss is L - u[target]. A row with a
// negative target gets zeros in all outputs.
struct CrossEntropy {
  Tensor losses{};    // fp32 [N]
  Tensor log_sums{};  // fp32 [N], optional: L
  Tensor logits{};    // [N, Vpad]. Unless grad_scale is 0, overwritten by their gradient, with zeros in the padding
  Tensor targets{};   // int32 [N]
  int64_t vocab = 0;
  float grad_scale = 0;  // the gradient is that of grad_scale * sum(loss + z_loss L^2)
  float z_loss = 0;
  LogitCap cap{};
};

struct HeadLoss {
  CrossEntropy loss{};  // without its logits, which are x weight' + bias
  Tensor dx{};          // [N, C]; absent when only the loss is wanted
  GradientTarget dweight{};
  GradientTarget dbias{};
  Tensor x{};       // [N, C]
  Tensor weight{};  // [Vpad, C]
  Tensor bias{};    // [Vpad], optional
  Tensor draws{};   // fp32 [N] in [0, 1), optional: each target is first overwritten by this quantile of its softmax
};

// Each token's K rows among R, and their weights. Every row belongs to exactly one token.
struct RowMix {
  Tensor rows{};     // [R, C]
  Tensor places{};   // int32 [N, K]
  Tensor weights{};  // fp32 [N, K]; absent: all 1
};

// In fp8.h.
struct Fp8Cast;
struct Fp8LinearBackward;

// How the factorization of one matrix ended. After `failed` its output is left as it was.
enum class Factorized : uint8_t { in_fp32, in_fp64, failed };
enum class Side : uint8_t { left, right };

// The transpose of a contiguous matrix as a factor of Kernels::matmul, with usable strides even if it is one row.
Tensor transposed_matrix(const Tensor& x);

class Kernels {
 public:
  virtual ~Kernels() = default;

  // out[m, n] = alpha a[m, k] b[k, n] + beta addend + bias; or all three with a leading batch dimension of any
  // stride. a and b may be transposed or sliced views (one of the last two strides is 1); out has a unit last
  // stride. a and b share a type; out has that type or fp32. fp32 inputs use true fp32 arithmetic by default.
  virtual void matmul(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options) = 0;

  // out[o, i] = the reduction of x[o, :, i]. out is fp32; `accumulate` (sums only) adds to it.
  virtual void reduce(const Tensor& out, const Tensor& x, Reduction reduction, bool accumulate) = 0;

  // out[i, :] = table[ids[i], :], for int32 ids [N] that are in range.
  virtual void embedding_forward(const Tensor& out, const Tensor& table, const Tensor& ids) = 0;
  // dtable[ids[i], :] += dy[i, :]. dtable is fp32.
  virtual void embedding_backward(const Tensor& dtable, const Tensor& dy, const Tensor& ids) = 0;

  virtual void norm_forward(const NormForward& args) = 0;
  virtual void norm_backward(const NormBackward& args) = 0;

  // Rotates the first R elements of each query and key head of qkv [B, T, width] in place, pairing element i with
  // i + R/2. table is fp32 [T, 2, R/2]: cosines, then sines. `inverse` rotates back, which is also the gradient.
  virtual void rope(const Tensor& qkv, const Tensor& table, const HeadLayout& layout, bool inverse) = 0;

  // Neither pass stores the T x T scores. The backward pass reads the `out` and `lse` that the forward pass wrote.
  virtual void attention_forward(const AttentionArgs& args) = 0;
  virtual void attention_backward(const AttentionArgs& args, const AttentionGradients& gradients) = 0;

  // y is [N, F]. So is x, or [N, 2F] if the activation is gated.
  virtual void activation_forward(const Tensor& y, const Tensor& x, Activation activation) = 0;
  // dx may be the same memory as x.
  virtual void activation_backward(const Tensor& dx, const Tensor& dy, const Tensor& x, Activation activation) = 0;

  // A matmul and the pass that follows it, which a back end may fuse. By default each is the two kernels in turn.
  virtual void activated_linear(const ActivatedLinear& args);
  // The result's values are in h or in scratch.
  virtual SummedGradient activated_linear_backward(const ActivatedLinearBackward& args);

  virtual void fp8_cast(const Fp8Cast& args) = 0;
  // y [N, F] = x [N, C] weight' + an optional bias, from factors rounded to fp8, and its gradients. By default each
  // matmul is a bf16 one, of the rounded values.
  virtual void fp8_linear(const Tensor& y, const Tensor& x, const Tensor& weight, const Tensor& bias);
  virtual void fp8_linear_backward(const Fp8LinearBackward& args);

  virtual void cross_entropy(const CrossEntropy& args) = 0;
  // The output projection, its loss and its gradients, head_chunk_tokens() at a time: [N, V] is never stored.
  virtual void head_loss(const HeadLoss& args);
  virtual int64_t head_chunk_tokens(int64_t padded_vocab) const = 0;

  // Matmuls over rows that are sorted into E groups: group e has rows offsets[e] to offsets[e + 1], perhaps none.
  // offsets is int32 [E + 1], on the device, and rises from 0 to R. The operands are laid out as for matmul, except
  // that those with R rows have a unit last stride. By default these wait for the offsets and call matmul per group.
  // out[group e, :] = a[group e, :] b[e], or += with `accumulate`. out [R, n], a [R, k], b [E, k, n].
  virtual void grouped_matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& offsets,
                              bool accumulate);
  // out[e] = a[group e, :]' b[group e, :], which is zero for an empty group. out fp32 [E, m, n], a [R, m], b [R, n].
  virtual void grouped_outer_product(const GradientTarget& out, const Tensor& a, const Tensor& b,
                                     const Tensor& offsets);

  // y[i, :] = the sum over j of weights[i, j] rows[places[i, j], :].
  virtual void mix_forward(const Tensor& y, const RowMix& mix) = 0;
  // drows[places[i, j], :] = weights[i, j] dy[i, :], and dweights[i, j] = dy[i, :] . rows[places[i, j], :].
  // It needs the weights. drows may be the same memory as the rows.
  virtual void mix_backward(const Tensor& drows, const Tensor& dweights, const Tensor& dy, const RowMix& mix) = 0;

  // Factorizations of fp32 batches [n, k, k], retried in fp64 when the library fails or returns non-finite values.
  // They may wait for the device. Callers scale the input into [-1, 1]: see linalg.h.
  // Columns of q = eigenvectors of symmetric s, largest eigenvalue first.
  virtual std::vector<Factorized> eigenvectors(const Tensor& q, const Tensor& s) = 0;
  // q = the orthogonal factor of a's Householder QR decomposition, without pivoting. Both may also be tall.
  virtual std::vector<Factorized> orthogonal_factor(const Tensor& q, const Tensor& a) = 0;
  // In place on fp32 x [n, r, c], with upper-triangular u. left: x = inverse(u') x. right: x = x inverse(u).
  virtual void solve_triangular(const Tensor& x, const Tensor& u, Side side) = 0;
};

}  // namespace lathe
