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

// The same, but saves only x: the backward pass runs `body` a second time, so it must stay callable until then. The
// body may depend on nothing tracked except x, and on no parameters outside its block.
Tensor run_block_recomputed(const ParamBlock& block, const BlockFunction& body, const Tensor& x);

// Both again, for a body with several results, such as the residual stream and the terms of an auxiliary loss. Any
// but the first may be absent.
using BranchingBlockFunction = std::function<std::vector<Tensor>(const Tensor&)>;
std::vector<Tensor> run_branching_block(const ParamBlock& block, const BranchingBlockFunction& body, const Tensor& x,
                                        bool recompute);

}  // namespace lathe
