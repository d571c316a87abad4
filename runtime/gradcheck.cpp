#include "runtime/gradcheck.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/require.h"
#include "runtime/random.h"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

struct Checked {
  std::string name;
  Tensor value;  // flat
  std::vector<float> gradient;
};

// The factor on each element of the output. A scalar is taken as it is.
std::vector<float> output_factors(int64_t count) {
  std::vector<float> factors(count, 1);
  const RandomStream random(0, Purpose::checking);
  for (int64_t i = 0; count > 1 && i < count; ++i) factors[i] = random.normal(i);
  return factors;
}

std::vector<Checked> run_backward(const TensorFunction& function, const std::vector<Tensor>& inputs, Weights* weights) {
  if (weights != nullptr) weights->store().finish_gradients();  // drops any unfinished sum
  Tape tape;
  std::vector<Tensor> watched = inputs;
  for (Tensor& input : watched) {
    if (is_floating(input.dtype())) input = tape.watch(input);
  }
  const Tensor output = function(watched);
  if (output.numel() == 1) {
    tape.backward(output);
  } else {
    tape.backward(output, Tensor::from_floats(output.device(), output.shape(), output_factors(output.numel())));
  }

  std::vector<Checked> checked;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!tape.tracks(watched[i])) continue;
    checked.push_back({fmt::format("input {}", i), inputs[i].reshaped({-1}), tape.gradient(watched[i]).to_floats()});
  }
  if (weights != nullptr) {
    weights->store().finish_gradients();
    for (const Shard& shard : weights->store().shards()) {
      const Tensor& used = shard.rounded ? shard.rounded : shard.master;
      checked.push_back({weights->registry().params()[shard.param].name, used, shard.grad.to_floats()});
    }
  }
  return checked;
}

}  // namespace

GradcheckResult gradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs, Weights* weights,
                          const GradcheckOptions& options) {
  const PausedTape paused;
  const auto objective = [&] {
    const std::vector<float> output = function(inputs).to_floats();
    const std::vector<float> factors = output_factors(std::ssize(output));
    double total = 0;
    for (size_t i = 0; i < output.size(); ++i) total += static_cast<double>(output[i]) * factors[i];
    return total;
  };
  const std::vector<Checked> tensors = run_backward(function, inputs, weights);
  // Rounding the objective to fp32 leaves this much noise in a difference: smaller gradients cannot be judged.
  const double noise = 0x1p-22 * std::max(1.0, std::abs(objective())) / options.step;

  GradcheckResult result;
  for (const auto& [name, value, gradient] : tensors) {
    LATHE_REQUIRE(value.dtype() == DType::f32, "gradcheck needs fp32, but {} is {}", name, describe(value));
    double scale = noise / options.tolerance;
    for (const float g : gradient) scale = std::max<double>(scale, std::abs(g));

    const RandomStream random = RandomStream(0, Purpose::checking).fork(hash_name(name));
    const int64_t size = value.numel();
    for (int64_t sample = 0; sample < std::min(size, options.samples); ++sample) {
      const auto index = size <= options.samples ? sample : static_cast<int64_t>(random.bits(sample) % size);
      const Tensor element = value.at(index);
      const float original = element.item();
      const float high = original + options.step;
      const float low = original - options.step;
      fill(element, high);
      const double above = objective();
      fill(element, low);
      const double slope = (above - objective()) / (high - low);
      fill(element, original);

      const double error = std::abs(slope - gradient[index]) / scale;
      if (error > result.worst_error || std::isnan(error)) {
        result.worst_error = error;
        result.worst = fmt::format("{}, element {}: backward gave {:.6g} but differences give {:.6g}", name, index,
                                   gradient[index], slope);
      }
    }
  }
  result.passed = result.worst_error <= options.tolerance;
  return result;
}

}  // namespace lathe
