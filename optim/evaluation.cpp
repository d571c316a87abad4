#include "optim/evaluation.h"

#include "runtime/for_each.h"

namespace lathe {
namespace {

struct Mix {
  float share;
  LATHE_HOST_DEVICE void operator()(float& p, float slot) const { p = slot + share * (p - slot); }
};

}  // namespace

void form_evaluation_weights(const Evaluation& evaluation, const Tensor& weights, const Tensor& slot) {
  for_each(Mix{evaluation.weights_share}, weights, slot);
}

}  // namespace lathe
