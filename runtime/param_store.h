#pragma once

#include <cstdint>
#include <vector>

#include "runtime/kernels.h"
#include "runtime/tensor.h"

namespace lathe {

class ProcessGroup;

// A parameter shard: the range of one parameter that this process updates and saves. Its tensors are flat.
struct Shard {
  int param = 0;      // index in the registry
  int64_t first = 0;  // the first element, in row-major order
  Tensor master{};    // fp32; absent when bf16 weights are kept without a master copy
  Tensor rounded{};   // the bf16 weights that the model computes with; absent in fp32, where it uses `master`
  Tensor grad{};      // fp32

  int64_t size() const { return grad.numel(); }
  // The most precise copy: what a checkpoint holds.
  const Tensor& value() const { return master ? master : rounded; }
};

enum class Pass : uint8_t { forward, backward };

// Where weights and gradients live. The model works on whole buffers, and the optimizer on shards. On one device both
// are views of the same memory. On several ranks the store gathers a block's weights when the model needs them, and
// reduces its gradients when they are complete.
class ParamStore {
 public:
  virtual ~ParamStore() = default;

  virtual Device& device() const = 0;
  // The type of the weights that the model sees, and so of activations.
  virtual DType dtype() const = 0;

  // Valid while the buffer's block is acquired. Never keep the result: ask again.
  virtual Tensor value(int buffer) = 0;
  // The caller must write the whole gradient, or add to it, as the result says.
  virtual GradientTarget gradient(int buffer) = 0;

  // Called around a block's forward pass, and around its backward pass with any recomputation.
  virtual void acquire(int block, Pass pass) = 0;
  virtual void release(int block) = 0;
  // Called once per backward pass, after the buffer's last use.
  virtual void gradient_ready(int buffer) = 0;

  // Completes the shards' gradients, which are zero for buffers that went unused. The next backward pass starts a
  // new sum.
  virtual void finish_gradients() = 0;
  virtual const std::vector<Shard>& shards() const = 0;
  // The ranks whose shards together make up the model. Null if this process holds them all.
  virtual ProcessGroup* shard_group() { return nullptr; }
  // Call this after writing the shards' value() from outside the optimizer. It updates all other copies.
  virtual void values_replaced() = 0;
  // The optimizer calls this after it has written the shards, both `master` and `rounded`.
  virtual void values_updated() {}
};

}  // namespace lathe
