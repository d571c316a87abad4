#include <algorithm>
#include <cmath>

#include "runtime/element_math.h"
#include "runtime/reference/elements.h"
#include "runtime/reference/reference_device.h"

namespace lathe {

// With u = cap(z):   L = log(sum_v exp(u[v]))   loss = L - u[target]
//                    d(loss + z_loss L^2)/du[v] = (1 + 2 z_loss L) softmax(u)[v] - (v == target)
void ReferenceDevice::cross_entropy(const CrossEntropy& args) {
  const Elements<2> z(args.logits);
  const Elements<1> losses(args.losses), log_sums(args.log_sums);
  const Capped cap{args.cap};
  for (int64_t i = 0; i < args.logits.size(0); ++i) {
    const int64_t target = args.targets.data<int32_t>()[i];
    const auto u = [&](int64_t v) -> double { return cap.value(static_cast<float>(z(i, v))); };
    double largest = u(0);
    for (int64_t v = 1; v < args.vocab; ++v) largest = std::max(largest, u(v));
    double total = 0;
    for (int64_t v = 0; v < args.vocab; ++v) total += std::exp(u(v) - largest);
    const double log_sum = largest + std::log(total);
    losses.set({i}, target < 0 ? 0 : log_sum - u(target));
    if (args.log_sums) log_sums.set({i}, target < 0 ? 0 : log_sum);

    if (args.grad_scale == 0) continue;
    const auto gradient = [&](int64_t v) {
      const double du = (1 + 2 * args.z_loss * log_sum) * std::exp(u(v) - log_sum) - (v == target ? 1 : 0);
      return args.grad_scale * du * cap.derivative(static_cast<float>(z(i, v)));
    };
    for (int64_t v = 0; v < args.logits.size(1); ++v) z.set({i, v}, v < args.vocab && target >= 0 ? gradient(v) : 0);
  }
}

}  // namespace lathe
