#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/dtype.h"
#include "runtime/shape.h"

namespace lathe {

class Device;

// Where a tensor stands on a Tape. The default is "not tracked".
struct Variable {
  uint32_t tape = 0;
  int32_t index = -1;
};

// A strided view of memory on one device. Copies share the memory, as pointers do, so a const Tensor still has
// writable elements. A default-constructed Tensor is "absent" and tests false.
//
// A view of a tensor that a Tape tracks carries its gradient. Only strided() has none, and throws if one reaches it.
class Tensor {
 public:
  Tensor() = default;

  static Tensor empty(Device& device, const Shape& shape, DType type = DType::f32);
  static Tensor zeros(Device& device, const Shape& shape, DType type = DType::f32);
  static Tensor from_floats(Device& device, const Shape& shape, std::span<const float> values, DType type = DType::f32);
  static Tensor from_ints(Device& device, const Shape& shape, std::span<const int32_t> values);

  explicit operator bool() const { return device_ != nullptr; }
  Device& device() const { return *device_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }  // in elements
  int dims() const { return shape_.dims(); }
  int64_t size(int dim) const { return shape_[dim]; }
  int64_t stride(int dim) const { return strides_[dim]; }
  int64_t numel() const { return shape_.numel(); }
  int64_t bytes() const { return numel() * size_of(dtype_); }
  bool is_contiguous() const;
  // Whether no other Tensor shares this memory, so that an op may overwrite it.
  bool is_unique() const { return memory_.use_count() == 1; }

  // The first element's address on the device; nullptr for an absent tensor.
  void* raw() const { return data_; }
  template <class T>
  T* data() const {
    return static_cast<T*>(raw());
  }

  // Views.
  Tensor reshaped(const Shape& shape) const;  // of a contiguous tensor; one size may be -1
  Tensor rows() const { return reshaped({-1, size(-1)}); }
  Tensor sliced(int dim, int64_t begin, int64_t end) const;
  Tensor at(int64_t index) const;  // along the first dimension, which is dropped
  Tensor transposed(int first = -2, int second = -1) const;
  Tensor expanded(const Shape& shape) const;  // broadcasts, with strides of 0
  Tensor strided(const Shape& shape, const Shape& strides, int64_t offset = 0) const;

  // Transfers. These wait for the device.
  std::vector<float> to_floats() const;
  std::vector<int32_t> to_ints() const;
  float item() const;

  Variable variable() const { return variable_; }
  void set_variable(Variable variable) { variable_ = variable; }

 private:
  std::shared_ptr<std::byte> memory_;
  std::byte* data_ = nullptr;
  Device* device_ = nullptr;
  Shape shape_;
  Shape strides_;
  DType dtype_ = DType::f32;
  Variable variable_;
};

inline Tensor empty_like(const Tensor& x) { return Tensor::empty(x.device(), x.shape(), x.dtype()); }

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// "fp32 [2, 3]".
std::string describe(const Tensor& x);
// Prints type, shape and values; long dimensions show only their ends.
std::ostream& operator<<(std::ostream& out, const Tensor& x);

}  // namespace lathe
