// Running a block: the one place where weights are acquired and released, and where activations are recomputed.
#pragma once

#include <functional>
#include <vector>

#include "runtime/tensor.h"
#include "runtime/weights.h"

namespace lathe {

using BlockFunction = std::function<Tensor(const Tensor&)>;

// Returns body(x), with the block's weights acquired while it runs and again while its gradient does.
Tensor run_block(const ParamBlock& block, const BlockFunction& body, const Tensor& x);

// The same for a body with several results, such as the residual stream and the terms of an auxiliary loss. Any but
// the first may be absent. With `recompute` only x is saved, and the backward pass runs `body` a second time. The body
// must then stay callable, and may use no tracked tensor but x, and no parameter outside its block.
using BranchingBlockFunction = std::function<std::vector<Tensor>(const Tensor&)>;
std::vector<Tensor> run_branching_block(const ParamBlock& block, const BranchingBlockFunction& body, const Tensor& x,
                                        bool recompute);

}  // namespace lathe
