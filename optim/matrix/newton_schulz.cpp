#include "optim/matrix/newton_schulz.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "runtime/for_each.h"
#include "runtime/linalg.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

using Coefficients = NewtonSchulz::Coefficients;

constexpr Coefficients kQuintic{3.4445f, -4.7750f, 2.0315f};

constexpr std::array<Coefficients, 5> kQuinticTuned{{
    {4.0848f, -6.8946f, 2.9270f},
    {3.9505f, -6.3029f, 2.6377f},
    {3.7418f, -5.5913f, 2.3037f},
    {2.8769f, -3.1427f, 1.2046f},
    {2.8366f, -3.0525f, 1.2012f},
}};

// Those of NoahAmsel/PolarExpress, with its safety factor folded in.
constexpr std::array<Coefficients, 10> kPolarExpress{{
    {8.2373124905f, -23.1577474146f, 16.6805684114f},
    {4.0824419991f, -2.8930477353f, 0.5252849257f},
    {3.9263479923f, -2.8547468035f, 0.5318022423f},
    {3.2982187133f, -2.4245419810f, 0.4863200836f},
    {2.2970369435f, -1.6366255813f, 0.4002628456f},
    {1.8763805351f, -1.2347896578f, 0.3589188750f},
    {1.8564423486f, -1.2132449881f, 0.3568003488f},
    {1.8564324360f, -1.2132313961f, 0.3567965504f},
    {1.8564311639f, -1.2132289022f, 0.3567953280f},
    {1.8749954776f, -1.2499909551f, 0.3749954776f},
}};

Coefficients coefficients(const NewtonSchulz& settings, size_t round) {
  if (settings.table == NewtonSchulz::Table::quintic) return settings.triple.value_or(kQuintic);
  if (settings.table == NewtonSchulz::Table::quintic_tuned) return kQuinticTuned[round % kQuinticTuned.size()];
  return kPolarExpress[std::min(round, kPolarExpress.size() - 1)];
}

// The iteration starts from singular values in (0, 1], and must neither turn one round nor blow it up.
bool is_stable(Coefficients triple, int64_t rounds) {
  constexpr int kStarts = 256;
  for (int start = 1; start <= kStarts; ++start) {
    double s = static_cast<double>(start) / kStarts;
    for (int64_t round = 0; round < rounds; ++round) {
      s *= triple.a + s * s * (triple.b + s * s * triple.c);
      if (!(s > 0 && s < 10)) return false;
    }
  }
  return true;
}

Coefficients read_triple(Section& keys, const std::string& key, int64_t rounds) {
  const std::vector<ConfigNode>& items = keys.given(key)->children;
  const auto is_scalar = [](const ConfigNode& item) { return item.kind == ConfigNode::Kind::scalar; };
  if (items.size() != 3 || !std::all_of(items.begin(), items.end(), is_scalar)) {
    keys.reject(key, "must be a table's name or three numbers, as in [2, -1.5, 0.5]");
  }
  ConfigNode named = ConfigNode::mapping();
  for (size_t i = 0; i < items.size(); ++i) named.set(std::string(1, "abc"[i]), items[i]);
  Section numbers(named, keys.path_of(key));
  Coefficients triple{};
  numbers.read("a", triple.a, Range{});
  numbers.read("b", triple.b, Range{});
  numbers.read("c", triple.c, Range{});
  if (!is_stable(triple, rounds)) {
    keys.reject(key,
                "drives a singular value to 0, below it or above 10 within ns_steps rounds of a s + b s^3 + c s^5; "
                "use a triple such as [2, -1.5, 0.5]");
  }
  ConfigNode list = numbers.resolved();
  list.kind = ConfigNode::Kind::list;
  keys.resolve(key, list);
  return triple;
}

struct Normalize {
  float margin;
  float eps;
  LATHE_HOST_DEVICE void operator()(float& out, float x, float sum_of_squares) const {
    out = x / (margin * sqrtf(sum_of_squares) + eps);
  }
};

struct Shift {
  float by;
  LATHE_HOST_DEVICE void operator()(float& x) const { x += by; }
};

struct RootMean {
  float count;
  LATHE_HOST_DEVICE void operator()(float& sum) const { sum = sqrtf(sum / count); }
};

// The Gram matrix of the shorter side. For a tall X the iteration is the transposed one: X = a X + X (b A + c A A).
bool is_tall(const Tensor& x) { return x.size(1) > x.size(2); }
Tensor short_side_first(const Tensor& x) { return is_tall(x) ? x.transposed() : x; }

Tensor symmetric_matmul(const Tensor& a, const Tensor& b, float alpha = 1) {
  return product(a, b, {.alpha = alpha, .symmetric = true});
}

Tensor gram_of(const Tensor& x) { return symmetric_matmul(short_side_first(x), short_side_first(x).transposed()); }

void multiply_short_side(const Tensor& out, const Tensor& factor, const Tensor& x, const MatmulOptions& options = {}) {
  matmul_into(out, is_tall(x) ? x : factor, is_tall(x) ? factor : x, options);
}

// P = a + b A + c A A = c (A + b/2c)^2 + (a - b b/4c), which saves two passes. A is overwritten.
Tensor polynomial_of(const Tensor& gram, Coefficients coefficients) {
  const auto [a, b, c] = coefficients;
  if (std::abs(b) >= 8 * std::abs(c)) {  // the two terms would be large and cancel, and a cubic has c = 0
    Tensor plain = product(gram, gram, {.alpha = c, .beta = b, .addend = gram, .symmetric = true});
    for_each(Shift{a}, diagonal(plain));
    return plain;
  }
  for_each(Shift{b / (2 * c)}, diagonal(gram));
  Tensor polynomial = symmetric_matmul(gram, gram, c);
  for_each(Shift{a - b * b / (4 * c)}, diagonal(polynomial));
  return polynomial;
}

// Rounds [first, end). The next A is P A P, so X is needed only at the ends: out = P[end - 1] ... P[first] X.
// All these matrices are polynomials in the first A, so they commute and every matmul here is symmetric.
void iterate(const Tensor& out, const Tensor& x, const NewtonSchulz& settings, int64_t first, int64_t end) {
  Tensor gram = gram_of(x);
  Tensor so_far;
  for (int64_t round = first; round < end; ++round) {
    const bool is_last = round + 1 == end;
    const Tensor polynomial = polynomial_of(is_last ? gram : cloned(gram), coefficients(settings, round));
    so_far = so_far ? symmetric_matmul(polynomial, so_far) : polynomial;
    if (!is_last) gram = symmetric_matmul(polynomial, symmetric_matmul(gram, polynomial));
  }
  multiply_short_side(out, so_far, x);
}

// One round. bf16 would round away too much of a shifted diagonal, or of several P multiplied together.
void iterate_in_bf16(const Tensor& out, const Tensor& x, Coefficients coefficients) {
  const auto [a, b, c] = coefficients;
  const Tensor gram = gram_of(x);
  const Tensor polynomial = product(gram, gram, {.alpha = c, .beta = b, .addend = gram, .symmetric = true});
  multiply_short_side(out, polynomial, x, {.beta = a, .addend = x});
}

// How many rounds to take before X is formed again. Each one on the Gram matrix alone trades matmuls of the long side
// for those of the short one, and multiplies A's rounding errors by a^2. The first rounds have the largest a.
int64_t rounds_from(int64_t round, const ParamInfo& shape) {
  const bool is_oblong = 2 * std::max(shape.rows(), shape.cols()) >= 3 * std::min(shape.rows(), shape.cols());
  return is_oblong ? (round == 0 ? 2 : 3) : 1;
}

// ||X X' - I|| / sqrt(k): the root mean square of s^2 - 1 over the k singular values.
Tensor orthogonality_error(const Tensor& x) {
  const Tensor gram = gram_of(contiguous(x, DType::f32));
  for_each(Shift{-1}, diagonal(gram));
  Tensor error = reduced(gram, Reduction::sum_squares, 1, 2);
  for_each(RootMean{static_cast<float>(gram.size(1))}, error);
  return error;
}

}  // namespace

void NewtonSchulz::read_keys(Section& keys) {
  keys.read("ns_steps", steps, between(1, 100));
  keys.read("ns_eps", eps, kPositive);
  if (keys.has("ns_coefficients") && keys.given("ns_coefficients")->kind == ConfigNode::Kind::list) {
    triple = read_triple(keys, "ns_coefficients", steps);
  } else {
    keys.read_enum("ns_coefficients", table, {"quintic", "quintic_tuned", "polar_express"});
  }
  keys.read_enum("ns_precision", arithmetic, {"auto", "fp32", "bf16"});
  keys.read_enum("update_scale", update_scale, {"keller", "match_adamw", "spectral"});
}

Tensor NewtonSchulz::operator()(const Tensor& x, const MatrixBatch& batch) const {
  Device& device = x.device();
  const bool in_bf16 = type(device, batch.compute_type()) == DType::bf16;
  Tensor current = in_bf16 ? Tensor::empty(device, x.shape(), DType::bf16) : x;
  for_each(Normalize{table == Table::polar_express ? 1.01f : 1, eps}, current, x,
           reduced(x, Reduction::sum_squares, 1, 2));

  Tensor next = empty_like(current);
  for (int64_t round = 0; round < steps; std::swap(current, next)) {
    const int64_t end = std::min(steps, round + (in_bf16 ? 1 : rounds_from(round, batch.shape())));
    in_bf16 ? iterate_in_bf16(next, current, coefficients(*this, round)) : iterate(next, current, *this, round, end);
    round = end;
  }
  if (batch.wants_metrics()) batch.report("orthogonality_error", orthogonality_error(current));
  return current;
}

float NewtonSchulz::scale(const ParamInfo& shape) const {
  const auto rows = static_cast<float>(shape.rows());
  const auto cols = static_cast<float>(shape.cols());
  if (update_scale == Scale::match_adamw) return 0.2f * std::sqrt(std::max(rows, cols));
  return std::sqrt(update_scale == Scale::keller ? std::max(1.0f, rows / cols) : rows / cols);
}

ProductFlops NewtonSchulz::flops(const ParamInfo& shape) const {
  const auto shorter = static_cast<double>(std::min(shape.rows(), shape.cols()));
  const auto longer = static_cast<double>(std::max(shape.rows(), shape.cols()));
  int64_t restarts = 0;
  for (int64_t round = 0; round < steps; round += rounds_from(round, shape)) ++restarts;
  return {.every_step = static_cast<double>(steps) * shorter * shorter * (3 * longer + shorter),
          .saved_in_fp32 = static_cast<double>(steps - restarts) * shorter * shorter * 3 * (longer - shorter)};
}

DType NewtonSchulz::type(const Device& device, DType compute) const {
  if (arithmetic == Arithmetic::automatic) return device.kind() == DeviceKind::cuda ? compute : DType::f32;
  return arithmetic == Arithmetic::bf16 ? DType::bf16 : DType::f32;
}

}  // namespace lathe
