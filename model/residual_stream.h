// The residual stream x [B, T, C] within a block. `x += branch` is a plain sum, but it gets no pass over memory of its
// own: it is done inside the norm that follows it, or inside the branch's last matmul.
#pragma once

#include <functional>
#include <utility>

#include "runtime/ops/general.h"
#include "runtime/ops/layers.h"

namespace lathe {

// A branch that has yet to run, and that can add the stream to its own result: it returns x + branch.
using PendingBranch = std::function<Tensor(const Tensor& x)>;

class ResidualStream {
 public:
  explicit ResidualStream(Tensor x) : x_(std::move(x)) {}

  void operator+=(Tensor branch) {
    value();
    addend_ = std::move(branch);
  }
  void operator+=(const PendingBranch& branch) { x_ = branch(value()); }

  const Tensor& value() {
    if (addend_) x_ = x_ + std::exchange(addend_, {});
    return x_;
  }

  Tensor normalized(const NormParams& params) {
    if (!addend_) return norm(x_, params);
    const auto [sum, normed] = add_and_norm(x_, std::exchange(addend_, {}), params);
    x_ = sum;
    return normed;
  }

 private:
  Tensor x_;
  Tensor addend_;  // what has yet to be added to x_
};

}  // namespace lathe
