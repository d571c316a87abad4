#include "runtime/local_store.h"

#include <utility>

#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/device.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

int64_t total_elements(const Registry& registry) {
  int64_t total = 0;
  for (const BufferInfo& buffer : registry.buffers()) total += round_up(buffer.shape.numel(), kBufferAlignment);
  return total;
}

bool has_fp32_weights(Precision precision) { return precision.compute == DType::f32 || precision.master_weights; }

}  // namespace

int64_t weight_and_gradient_bytes(const Registry& registry, Precision precision) {
  return total_elements(registry) *
         (4 + (has_fp32_weights(precision) ? 4 : 0) + (precision.compute == DType::bf16 ? 2 : 0));
}

LocalStore::LocalStore(const Registry& registry, Device& device, Precision precision)
    : device_(device), dtype_(precision.compute) {
  LATHE_REQUIRE(is_floating(dtype_), "weights are fp32 or bf16, not {}", name_of(dtype_));
  const Shape flat{total_elements(registry)};
  const Tensor grad = Tensor::zeros(device, flat);
  const Tensor master = has_fp32_weights(precision) ? Tensor::zeros(device, flat) : Tensor();
  const Tensor rounded = dtype_ == DType::bf16 ? Tensor::zeros(device, flat, DType::bf16) : Tensor();
  const auto part = [](const Tensor& all, int64_t start, const Shape& shape) {
    return all ? all.strided(shape, shape.contiguous_strides(), start) : Tensor();
  };

  int64_t start = 0;
  for (const BufferInfo& buffer : registry.buffers()) {
    buffers_.push_back({part(rounded ? rounded : master, start, buffer.shape), part(grad, start, buffer.shape)});
    for (const int index : buffer.params) {
      const ParamInfo& param = registry.params()[index];
      const int64_t at = start + param.offset;
      const Shape size{param.numel()};
      shards_.push_back({index, 0, part(master, at, size), part(rounded, at, size), part(grad, at, size)});
    }
    start += round_up(buffer.shape.numel(), kBufferAlignment);
  }
}

GradientTarget LocalStore::gradient(int buffer) {
  return {buffers_[buffer].grad, std::exchange(buffers_[buffer].grad_written, true)};
}

void LocalStore::finish_gradients() {
  for (Buffer& buffer : buffers_) {
    if (!std::exchange(buffer.grad_written, false)) device_.zero(buffer.grad.raw(), buffer.grad.bytes());
  }
}

void round_masters(const std::vector<Shard>& shards) {
  for (const Shard& shard : shards) {
    if (shard.master && shard.rounded) copy_into(shard.rounded, shard.master);
  }
}

}  // namespace lathe
