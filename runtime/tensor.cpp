#include "runtime/tensor.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "runtime/base/require.h"
#include "runtime/device.h"
#include "runtime/tensor_math.h"
#include "runtime/view_gradients.h"

namespace lathe {
namespace {

template <class T>
std::vector<T> download(const Tensor& x) {
  std::vector<T> values(x.numel());
  if (!values.empty()) x.device().download(values.data(), x.raw(), x.bytes());
  return values;
}

template <class T>
Tensor upload(Device& device, const Shape& shape, DType type, std::span<const T> values) {
  LATHE_REQUIRE(std::ssize(values) == shape.numel(), "{} values do not fill shape {}", values.size(), to_string(shape));
  Tensor x = Tensor::empty(device, shape, type);
  if (!values.empty()) device.upload(x.raw(), values.data(), x.bytes());
  return x;
}

}  // namespace

const char* name_of(DType type) {
  constexpr std::array kNames{"fp32", "bf16", "int32", "uint8"};
  return kNames.at(static_cast<size_t>(type));
}

Tensor Tensor::empty(Device& device, const Shape& shape, DType type) {
  int64_t bytes = size_of(type);
  for (const int64_t size : shape) {
    LATHE_REQUIRE(size >= 0, "cannot make a tensor of shape {}", to_string(shape));
    if (__builtin_mul_overflow(bytes, size, &bytes) || bytes > int64_t{1} << 60) {
      throw OutOfMemory(fmt::format("a tensor of shape {} fits no memory; use smaller sizes", to_string(shape)));
    }
  }
  Tensor x;
  x.device_ = &device;
  x.shape_ = shape;
  x.strides_ = shape.contiguous_strides();
  x.dtype_ = type;
  if (bytes > 0) {
    CachingAllocator* allocator = &device.allocator();
    x.data_ = static_cast<std::byte*>(allocator->allocate(bytes));
    x.memory_.reset(x.data_, [allocator, bytes](std::byte* memory) { allocator->free(memory, bytes); });
  }
  return x;
}

Tensor Tensor::zeros(Device& device, const Shape& shape, DType type) {
  Tensor x = empty(device, shape, type);
  if (x.bytes() > 0) device.zero(x.raw(), x.bytes());
  return x;
}

Tensor Tensor::from_floats(Device& device, const Shape& shape, std::span<const float> values, DType type) {
  LATHE_REQUIRE(is_floating(type), "from_floats makes fp32 or bf16, not {}", name_of(type));
  if (type == DType::f32) return upload(device, shape, type, values);
  std::vector<BFloat16> rounded(values.size());
  std::transform(values.begin(), values.end(), rounded.begin(), to_bf16);
  return upload<BFloat16>(device, shape, type, rounded);
}

Tensor Tensor::from_ints(Device& device, const Shape& shape, std::span<const int32_t> values) {
  return upload(device, shape, DType::i32, values);
}

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (int dim = dims() - 1; dim >= 0; --dim) {
    if (shape_[dim] != 1 && strides_[dim] != expected) return false;
    expected *= shape_[dim];
  }
  return true;
}

Tensor Tensor::strided(const Shape& shape, const Shape& strides, int64_t offset) const {
  LATHE_REQUIRE(device_ != nullptr, "cannot view an absent tensor");
  LATHE_REQUIRE(shape.dims() == strides.dims(), "shape {} cannot have strides {}", to_string(shape),
                to_string(strides));
  Tensor view = *this;
  view.shape_ = shape;
  view.strides_ = strides;
  view.variable_ = {};
  if (data_ != nullptr) view.data_ += offset * size_of(dtype_);
  return carry_gradient(*this, std::move(view), [](const Tensor& /*dy*/, const Shape& /*shape*/) -> Tensor {
    throw std::invalid_argument("strided() has no gradient; use reshaped, sliced, at, transposed or expanded");
  });
}

Tensor Tensor::reshaped(const Shape& shape) const {
  LATHE_REQUIRE(is_contiguous(), "cannot reshape a strided view of {}; copy it with contiguous()", describe(*this));
  Shape resolved = shape;
  for (int dim = 0; dim < shape.dims(); ++dim) {
    if (shape[dim] == -1) resolved[dim] = numel() / std::max<int64_t>(1, shape.with(dim, 1).numel());
  }
  LATHE_REQUIRE(resolved.numel() == numel(), "cannot reshape {} to {}", to_string(shape_), to_string(shape));
  return carry_gradient(*this, untracked(*this).strided(resolved, resolved.contiguous_strides()),
                        [](const Tensor& dy, const Shape& original) { return dy.reshaped(original); });
}

Tensor Tensor::sliced(int dim, int64_t begin, int64_t end) const {
  LATHE_REQUIRE(0 <= begin && begin <= end && end <= size(dim), "cannot slice [{}, {}) from dimension {} of {}", begin,
                end, dim, to_string(shape_));
  return carry_gradient(*this, untracked(*this).strided(shape_.with(dim, end - begin), strides_, begin * stride(dim)),
                        [dim, begin, end](const Tensor& dy, const Shape& whole) {
                          Tensor dx = zeros(dy.device(), whole, dy.dtype());
                          copy_into(dx.sliced(dim, begin, end), dy);
                          return dx;
                        });
}

Tensor Tensor::at(int64_t index) const {
  Shape shape;
  Shape strides;
  for (int dim = 1; dim < dims(); ++dim) {
    shape.push_back(shape_[dim]);
    strides.push_back(strides_[dim]);
  }
  const Tensor slice = sliced(0, index, index + 1);
  return carry_gradient(slice, untracked(slice).strided(shape, strides),
                        [](const Tensor& dy, const Shape& with_first) { return dy.reshaped(with_first); });
}

Tensor Tensor::transposed(int first, int second) const {
  const Shape shape = shape_.with(first, shape_[second]).with(second, shape_[first]);
  const Shape strides = strides_.with(first, strides_[second]).with(second, strides_[first]);
  return carry_gradient(
      *this, untracked(*this).strided(shape, strides),
      [first, second](const Tensor& dy, const Shape& /*shape*/) { return dy.transposed(first, second); });
}

Tensor Tensor::expanded(const Shape& shape) const {
  LATHE_REQUIRE(broadcast(shape_, shape) == shape, "cannot broadcast {} to {}", to_string(shape_), to_string(shape));
  Shape strides = shape;
  for (int dim = -1; dim >= -shape.dims(); --dim) {
    strides[dim] = dim >= -dims() && shape_[dim] == shape[dim] ? strides_[dim] : 0;
  }
  return carry_gradient(*this, untracked(*this).strided(shape, strides), summed_to);
}

std::vector<float> Tensor::to_floats() const {
  LATHE_REQUIRE(*this && is_floating(dtype_), "to_floats needs fp32 or bf16, not {}", describe(*this));
  return download<float>(contiguous(*this, DType::f32));
}

std::vector<int32_t> Tensor::to_ints() const {
  LATHE_REQUIRE(*this && dtype_ == DType::i32 && is_contiguous(), "to_ints needs contiguous int32, not {}",
                describe(*this));
  return download<int32_t>(*this);
}

float Tensor::item() const {
  LATHE_REQUIRE(numel() == 1, "item needs one element, not {}", describe(*this));
  return to_floats()[0];
}

std::string describe(const Tensor& x) {
  return x ? fmt::format("{} {}", name_of(x.dtype()), to_string(x.shape())) : "an absent tensor";
}

}  // namespace lathe
