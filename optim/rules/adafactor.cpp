// Adafactor (Shazeer and Stern), as in epfml/llm-optimizer-benchmark without relative_step: Adam's v as the product of
// a number for each row and one for each column.
//
//   b = 1 - t^-decay_rate;   S = g^2 + eps
//   matrix   r = ema(r, row means of S, b);   c = ema(c, column means of S, b)
//            U[i, j] = g[i, j] / sqrt(r[i] / mean(r)) / sqrt(c[j])
//   vector   v = ema(v, S, b);   U = g / sqrt(v)
//   k = scale_parameter ? max(min_scale, rms(p)) : 1
//   m = ema(m, k U / max(1, rms(U) / clip_threshold), beta1)          with beta1 = 0 no m is kept
//   p = p - lr (m + k wd p)
//
// An element rule has no sums over columns, so this is a matrix rule, and ranks do not split a unit.
// The reference puts lr inside m, which is the same at a constant rate.
#include "optim/matrix_rule.h"
#include "runtime/for_each.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// Takes a sum of g^2 over `count` elements into its average, and leaves 1 / sqrt(average) in the sum's place.
struct InverseRootOfAverage {
  Ema b;
  float count;
  float eps;

  LATHE_HOST_DEVICE void operator()(float& squares, float& average) const {
    b(average, squares / count + eps);
    squares = 1 / sqrtf(average);
  }
};

// The roots are taken apart, because r / mean(r) and r c can underflow.
struct TimesRootOfMean {
  float count;
  LATHE_HOST_DEVICE void operator()(float& factor, float sum) const { factor *= sqrtf(sum / count); }
};

struct ScaleRowsAndColumns {
  LATHE_HOST_DEVICE void operator()(float& u, float row, float column) const { u = u * row * column; }
};

struct ClipFactor {
  float size;
  float threshold;
  LATHE_HOST_DEVICE void operator()(float& squares) const {
    squares = 1 / larger(1, sqrtf(squares / size) / threshold);
  }
};

struct RmsAtLeast {
  float size;
  float least;
  LATHE_HOST_DEVICE void operator()(float& squares) const { squares = larger(least, sqrtf(squares / size)); }
};

struct AverageSteps {
  Ema beta1;
  LATHE_HOST_DEVICE void operator()(float& u, float& m, float factor) const { u = m = beta1.blend(m, factor * u); }
};

class Adafactor : public MatrixRule {
  void read_keys(Section& keys) override {
    beta1_.read(keys, "beta1");
    keys.read("decay_rate", decay_rate_, {.low = 0, .high = 1, .includes_high = true});
    keys.read("eps", eps_, kPositive);
    keys.read("clip_threshold", clip_threshold_, kPositive);
    keys.read("scale_parameter", scale_parameter_);
    keys.read("min_scale", min_scale_, kPositive);
  }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    std::vector<SlotSpec> specs;
    if (has_momentum()) specs.push_back(slot_like(param, "m"));
    if (param.is_matrix()) {
      specs.push_back({"r", SlotKind::fp32_only, {param.rows(), 1}});
      specs.push_back({"c", SlotKind::fp32_only, {1, param.cols()}});
    } else {
      specs.push_back(slot_like(param, "v", SlotKind::non_negative));
    }
    return specs;
  }

  Direction direction(MatrixBatch& batch) const override {
    const Tensor& u = batch.grad();
    const auto size = static_cast<float>(batch.shape().unit_size());
    normalize(u, batch);
    const Tensor factor = reduced(u, Reduction::sum_squares, 1, 2);
    for_each(ClipFactor{size, clip_threshold_}, factor);
    batch.report("clip_factor", factor);
    Tensor k;
    if (scale_parameter_) {
      k = reduced(batch.weights(), Reduction::sum_squares, 1, 2);
      for_each(RmsAtLeast{size, min_scale_}, k);
      multiply_into(factor, factor, k);
    }
    has_momentum() ? for_each(AverageSteps{beta1_}, u, batch.slot("m"), factor) : multiply_into(u, u, factor);
    return {.u = u, .decay_scales = k};
  }

  // Turns g into U.
  void normalize(const Tensor& g, MatrixBatch& batch) const {
    const Ema b = 1 - std::pow(static_cast<double>(batch.t()), -decay_rate_);
    const auto inverse_root = [&](const char* slot, int dim) {
      Tensor factors = reduced(g, Reduction::sum_squares, dim);
      for_each(InverseRootOfAverage{b, static_cast<float>(g.size(dim)), eps_}, factors, batch.slot(slot));
      return factors;
    };
    // Each row of a vector is one element.
    if (!batch.shape().is_matrix()) return multiply_into(g, g, inverse_root("v", 2));
    const Tensor rows = inverse_root("r", 2);
    for_each(TimesRootOfMean{static_cast<float>(g.size(1))}, rows, reduced(batch.slot("r"), Reduction::sum, 1));
    for_each(ScaleRowsAndColumns{}, g, rows, inverse_root("c", 1));
  }

  bool has_momentum() const { return beta1_.beta() > 0; }

  Ema beta1_ = 0;
  double decay_rate_ = 0.8;
  float eps_ = 1e-30f;
  float clip_threshold_ = 1;
  bool scale_parameter_ = true;
  float min_scale_ = 1e-3f;
};

}  // namespace

RuleInfo adafactor_rule() {
  return {.name = "adafactor",
          .summary = "a second moment for each row and each column",
          .make = make_rule<Adafactor>,
          .lr = 0.01,
          .weight_decay = 0};
}

}  // namespace lathe
