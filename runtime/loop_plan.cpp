#include "runtime/loop_plan.h"

#include <algorithm>

#include "runtime/base/require.h"
#include "runtime/for_each.h"
#include "runtime/profile.h"

namespace lathe {

LoopPlan plan_loop(std::initializer_list<const Tensor*> operands, unsigned written) {
  LATHE_REQUIRE(operands.size() <= kMaxOperands, "for_each takes at most {} tensors", kMaxOperands);
  Shape shape;
  for (const Tensor* x : operands) {
    LATHE_REQUIRE(*x && is_floating(x->dtype()), "for_each needs fp32 or bf16 tensors, not {}", describe(*x));
    LATHE_REQUIRE(&x->device() == &(*operands.begin())->device(), "for_each needs its tensors on one device");
    shape = broadcast(shape, x->shape());
  }

  LoopPlan plan{};
  plan.numel = shape.numel();
  std::array<Shape, kMaxOperands> strides;
  for (const Tensor* x : operands) {
    const int i = plan.operand_count++;
    plan.operands[i] = {.data = x->raw(), .dtype = x->dtype(), .written = ((written >> i) & 1U) != 0, .strides = {}};
    LATHE_REQUIRE(!plan.operands[i].written || x->numel() == plan.numel, "for_each cannot write {} in a loop over {}",
                  to_string(x->shape()), to_string(shape));
    strides[i] = x->expanded(shape).strides();
    count_work(0, {x});
  }

  for (int dim = 0; dim < shape.dims(); ++dim) {
    if (shape[dim] == 1) continue;
    // A dimension continues the previous one if a full run of it is one step of that one, for every operand.
    bool continues = plan.dims > 0;
    for (int i = 0; continues && i < plan.operand_count; ++i) {
      continues = plan.operands[i].strides[plan.dims - 1] == strides[i][dim] * shape[dim];
    }
    if (!continues) plan.sizes[plan.dims++] = 1;
    plan.sizes[plan.dims - 1] *= shape[dim];
    for (int i = 0; i < plan.operand_count; ++i) plan.operands[i].strides[plan.dims - 1] = strides[i][dim];
  }
  if (plan.dims == 0) plan.sizes[plan.dims++] = 1;
  return plan;
}

void throw_not_compiled_for_gpu() {
  throw std::logic_error(
      "this functor was not compiled for the GPU; list its file in CMake with lathe_portable_sources()");
}

}  // namespace lathe
