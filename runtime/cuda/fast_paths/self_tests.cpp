// The samples that the fast paths' self-tests compute. Their sizes leave partial tiles. Outputs start as noise, so that
// a kernel which writes nothing cannot pass on an earlier result in the same memory.
#include "runtime/cuda/fast_paths/self_tests.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "runtime/cuda/driver/imports.h"
#include "runtime/cuda/fast_paths/thresholds.h"
#include "runtime/cudnn_shape.h"
#include "runtime/fp8.h"
#include "runtime/random.h"
#include "runtime/tensor_math.h"

namespace lathe::cuda {
namespace {

using Tensors = std::vector<Tensor>;

// Makes tensors of normal noise, a different one at each call.
class Noise {
 public:
  explicit Noise(Device& gpu, DType type = DType::bf16) : gpu_(gpu), type_(type) {}

  // A large tensor repeats a pattern, to save the host's time. The period has a large prime factor, so rows differ.
  Tensor operator()(const Shape& shape, float std = 1) {
    const int64_t count = shape.numel();
    const int64_t period = std::min<int64_t>(count, 8 * 8191);
    std::vector<float> values(period);
    for (float& value : values) value = std * stream_.normal(drawn_++);
    const Tensor pattern = Tensor::from_floats(gpu_, {period}, values, type_);
    if (count == period) return pattern.reshaped(shape);
    const Tensor all = Tensor::empty(gpu_, {count}, type_);
    const int64_t whole = count - count % period;
    copy_into(all.sliced(0, 0, whole).reshaped({-1, period}), pattern);
    copy_into(all.sliced(0, whole, count), pattern.sliced(0, 0, count - whole));
    return all.reshaped(shape);
  }

 private:
  Device& gpu_;
  DType type_;
  RandomStream stream_{1, Purpose::checking};
  uint64_t drawn_ = 0;
};

DType type_of(int64_t element_bytes) { return element_bytes == 2 ? DType::bf16 : DType::f32; }

// A forward pass, and the backward pass if `pass` is one. The device must already be set to that kind.
Tensors attention(Device& gpu, int64_t batch, int64_t time, const HeadLayout& layout, const AttentionMask& mask,
                  AttentionPass pass, bool wants_max_logits) {
  Noise noise(gpu);
  Noise floats(gpu, DType::f32);
  const Tensor qkv = noise({batch, time, layout.width()});
  AttentionArgs args = packed_attention_args(qkv, layout);
  copy_into(args.k, noise(args.k.shape()));  // in one repeating pattern, each query would meet itself among the keys
  args.mask = mask;
  args.out = noise(args.out.shape());
  args.lse = floats(args.lse.shape());
  if (wants_max_logits) args.max_logits = floats(args.lse.shape());
  gpu.attention_forward(args);
  Tensors results{args.out.at(batch - 1), args.lse.at(batch - 1)};
  if (wants_max_logits) results.push_back(args.max_logits.at(batch - 1));
  if (is_forward(pass)) return results;
  const Tensor dqkv = noise(qkv.shape());
  const AttentionGradients gradients = packed_attention_gradients(dqkv, layout, noise(args.out.shape()));
  gpu.attention_backward(args, gradients);
  // Each is compared alone, since their sizes differ.
  for (const Tensor& gradient : {gradients.dq, gradients.dk, gradients.dv})
    results.push_back(contiguous(gradient.at(batch - 1)));
  return results;
}

AttentionPass pass_of(const Variant& variant) { return static_cast<AttentionPass>(variant.back()); }

// CudnnShape::key. cuDNN chooses its kernels by the whole shape, so the sample has that shape.
Tensors cudnn_attention(Device& gpu, const Variant& key) {
  const AttentionPass pass = pass_of(key);
  return attention(gpu, key[0], key[1], {key[2], key[3], key[4], key[5]}, {.window = key[6]}, pass,
                   pass == AttentionPass::forward_with_max_logits);
}

// {D, Dv, whether there is a mask}. The sample has at least three tiles of keys, so the third reuses the first's
// buffer. Its mask hides whole tiles in both passes. cuDNN is turned off, or it would compute the sample.
Tensors flash_attention(Device& gpu, const Variant& variant) {
  constexpr int kTime = 133;
  AttentionMask mask;
  if (variant[2] != 0) {
    std::vector<int32_t> starts(kTime);
    std::fill(starts.begin() + 100, starts.end(), 100);
    mask = {.window = 50, .chunk = 120, .document_starts = Tensor::from_ints(gpu, {1, kTime}, starts)};
  }
  Tensors results;
  without_fast_paths({"cudnn_attention"}, [&] {
    results = attention(gpu, 1, kTime, {2, 1, variant[0], variant[1]}, mask, AttentionPass::backward, true);
  });
  return results;
}

// Runs each of the experts' matmuls twice: once to overwrite its result, and once to add to it.
Tensors experts(Device& gpu, const std::vector<int32_t>& starts, int64_t in, int64_t out) {
  Noise noise(gpu);
  const int64_t groups = std::ssize(starts) - 1;
  const Tensor offsets = Tensor::from_ints(gpu, {groups + 1}, starts);
  const Tensor x = noise({starts.back(), in});
  const Tensor weights = noise({groups, out, in});
  const Tensor dy = noise({starts.back(), out});
  Tensors results;
  for (const bool accumulate : {false, true}) {
    const Tensor y = noise(dy.shape(), 4);
    const Tensor dx = noise(x.shape(), 4);
    const Tensor dweights = Noise(gpu, DType::f32)(weights.shape(), 4);
    gpu.grouped_matmul(y, x, weights.transposed(), offsets, accumulate);
    gpu.grouped_matmul(dx, dy, weights, offsets, accumulate);
    gpu.grouped_outer_product({dweights, accumulate}, dy, x, offsets);
    results.insert(results.end(), {y, dx, dweights});
  }
  return results;
}

// One group is empty, and one needs two tiles of rows. CUTLASS is turned off, or it would compute the sample.
Tensors grouped_products(Device& gpu, const Variant& /*variant*/) {
  Tensors results;
  without_fast_paths({"cutlass_products"}, [&] { results = experts(gpu, {0, 9, 9, 140}, 72, 24); });
  return results;
}

// Empty groups come first, last and between. The others have odd counts, from one row to more than a cluster's tiles.
Tensors cutlass_products(Device& gpu, const Variant& /*variant*/) {
  return experts(gpu, {0, 0, 1, 1, 10, 269, 269}, 264, 24);
}

// {bytes of a factor's element, and of the result's}
Tensors bias_epilogue(Device& gpu, const Variant& variant) {
  Noise factors(gpu, type_of(variant[0]));
  Noise results(gpu, type_of(variant[1]));
  const Tensor x = factors({40, 64});
  const Tensor weight = factors({72, 64}, 0.125f).transposed();
  const Tensor bias = results({72});
  const Tensor y = results({40, 72});
  const Tensor sum = results(y.shape());
  gpu.matmul(y, x, weight, {.bias = bias});
  gpu.matmul(sum, x, weight, {.beta = 1, .addend = results(y.shape()), .bias = bias});
  return {y, sum};
}

// {whether there is a bias}
Tensors gelu_epilogue(Device& gpu, const Variant& variant) {
  Noise noise(gpu);
  ActivatedLinear args{noise({136, 200}), noise({136, 200}), noise({136, 64}), noise({200, 64}, 0.125f)};
  if (variant[0] != 0) args.bias = noise({200});
  gpu.activated_linear(args);
  return {args.y, args.h};
}

Tensors gelu_gradient_epilogue(Device& gpu, const Variant& /*variant*/) {
  Noise noise(gpu);
  return {
      gpu.activated_linear_backward({noise({136, 200}), noise({136, 200}), noise({136, 64}), noise({64, 200})}).values};
}

// Rows, columns and squares differ in size, so that a scale which is read from the wrong place shows.
Tensors fp8_products(Device& gpu, const Variant& /*variant*/) {
  Noise noise(gpu);
  const auto uneven = [&](int64_t rows, int64_t cols) {
    Tensor x = noise({rows, cols});
    multiply_into(x, x, noise({rows, 1}));
    multiply_into(x, x, noise({1, cols}));
    for (const int dim : {0, 1})
      scale_into(x.sliced(dim, 0, kFp8Block), x.sliced(dim, 0, kFp8Block), dim == 0 ? 0.5f : 0.25f);
    return x;
  };
  const Tensor x = uneven(176, 528);
  const Tensor weight = uneven(208, 528);
  const Tensor y = noise({176, 208});
  gpu.fp8_linear(y, x, weight, noise({208}, 4));
  const Tensor dx = noise(x.shape());
  const GradientTarget dweight{Noise(gpu, DType::f32)(weight.shape(), 4), true};
  gpu.fp8_linear_backward({dx, dweight, uneven(176, 208), x, weight});
  return {y, dx, dweight.tensor};
}

Tensors tf32(Device& gpu, const Variant& /*variant*/) {
  Noise noise(gpu, DType::f32);
  const Tensor a = noise({2, 72, 64});
  const Tensor out = noise({2, 72, 72});
  gpu.matmul(out, a, noise(a.shape()).transposed(), {.allow_tf32 = true});
  return {out};
}

// {bytes of an element}. Each matrix is large enough for panels by itself, because a batch-invariant GPU multiplies
// them one by one.
Tensors symmetric_panels(Device& gpu, const Variant& variant) {
  const auto side = 128 * static_cast<int64_t>(std::ceil(std::sqrt(least_tiles_for_panels()))) + 8;
  const DType type = type_of(variant[0]);
  Noise noise(gpu, type);
  const Tensor x = noise({2, side, type == DType::f32 ? 8 : kLeastTensorCorePanelDepth});
  const Tensor gram = noise({2, side, side});
  gpu.matmul(gram, x, x.transposed(), {.symmetric = true});
  return {gram.at(1)};
}

// {bytes of an element, whether a row takes several warps}
Tensors one_pass_norm_gradient(Device& gpu, const Variant& variant) {
  const int64_t width = (variant[1] != 0 ? 33 : 3) * 16 / variant[0];
  const Shape rows{least_rows_for_one_pass_norm() + 5, 1, width};
  Noise noise(gpu, type_of(variant[0]));
  Noise floats(gpu, DType::f32);
  NormBackward args{.kind = NormKind::layer, .dweight = {floats({width})}, .dbias = {floats({width}), true}};
  args.dy = noise(rows);
  args.dsum = noise(rows);
  args.x = noise(rows);
  args.stats = floats({rows[0], 2});  // the formulas hold for any statistics
  args.weight = noise({width});
  const Tensor dx_without_sums = args.dx = noise(rows);  // by a kernel of its own
  gpu.norm_backward(args);
  args.dx = args.dy;
  Tensor partial_sums;
  args.partial_sums = &partial_sums;
  gpu.norm_backward(args);
  const Tensor sums = reduced(partial_sums ? partial_sums : args.dx.rows(), Reduction::sum, 0);
  return {dx_without_sums, args.dx, args.dweight.tensor, args.dbias.tensor, sums};
}

// More matrices than streams.
Tensors concurrent_qr(Device& gpu, const Variant& /*variant*/) {
  Noise noise(gpu, DType::f32);
  const Tensor q = noise({6, 72, 72});
  gpu.orthogonal_factor(q, noise(q.shape(), 0.125f));
  return {q};
}

// Eigenvalues 1 / k apart under a little noise, so that the vectors are well defined. Squaring drops their signs.
Tensors batched_eigenvectors(Device& gpu, const Variant& /*variant*/) {
  constexpr int64_t kSide = 41;
  const Tensor s = Noise(gpu, DType::f32)({3, kSide, kSide}, 0.1f / kSide);
  add_into(s, s, cloned(s.transposed()));
  std::vector<float> diagonal(kSide * kSide);
  for (int64_t i = 0; i < kSide; ++i) diagonal[i * kSide + i] = static_cast<float>(i) / kSide;
  add_into(s, s, Tensor::from_floats(gpu, {kSide, kSide}, diagonal));
  const Tensor q = cloned(s);
  const std::vector<Factorized> outcomes = gpu.eigenvectors(q, s);
  if (outcomes != std::vector(3, Factorized::in_fp32)) throw std::runtime_error("it fails on an easy matrix");
  multiply_into(q, q, q);
  return {q};
}

#ifdef LATHE_HAS_BATCHED_SOLVER
constexpr const char* kObstacleToBatchedSolver = "";
#else
constexpr const char* kObstacleToBatchedSolver = "it needs a build with CUDA 12.6.2 or newer";
#endif

}  // namespace

std::vector<SelfTest> self_tests() {
  constexpr double kBf16 = 2e-2;  // two results that each went through a few roundings to 8 bits
  const auto is_unordered = [](const Variant& variant) {
    return pass_of(variant) == AttentionPass::unordered_backward;
  };
  const std::vector<Variant> usual_flash{{32, 32, 0}, {64, 64, 0}, {96, 96, 0}, {128, 128, 0}, {64, 64, 1}};
  const Variant usual_cudnn = CudnnShape{2, 256, {2, 1, 64}}.key(AttentionPass::backward);
  return {
      {FastPath::flash_attention, "flash_attention", flash_attention, usual_flash, kBf16},
      {FastPath::cudnn_attention, "cudnn_attention", cudnn_attention, {usual_cudnn}, kBf16, "", is_unordered},
      {FastPath::grouped_products, "grouped_products", grouped_products, {{}}, kBf16},
      {FastPath::cutlass_products, "cutlass_products", cutlass_products, {{}}, kBf16},
      {FastPath::bias_epilogue, "bias_epilogue", bias_epilogue, {{2, 2}, {4, 4}}, kBf16},
      {FastPath::gelu_epilogue, "gelu_epilogue", gelu_epilogue, {{0}, {1}}, kBf16},
      {FastPath::gelu_gradient_epilogue, "gelu_gradient_epilogue", gelu_gradient_epilogue, {{}}, kBf16},
      {FastPath::fp8_products, "fp8_products", fp8_products, {{}}, kBf16},
      {FastPath::tf32, "tf32", tf32, {{}}, 3e-3},
      {FastPath::symmetric_panels, "symmetric_panels", symmetric_panels, {{2}, {4}}, kBf16},
      {FastPath::one_pass_norm_gradient,
       "one_pass_norm_gradient",
       one_pass_norm_gradient,
       {{2, 0}, {2, 1}, {4, 0}, {4, 1}},
       kBf16},
      {FastPath::concurrent_qr, "concurrent_qr", concurrent_qr, {{}}, 1e-4},
      {FastPath::batched_eigenvectors,
       "batched_eigenvectors",
       batched_eigenvectors,
       {{}},
       1e-3,
       kObstacleToBatchedSolver},
  };
}

}  // namespace lathe::cuda
