// Pointers to fp32 or bf16 elements, so that one kernel serves both types. Each access tests the type. That branch is
// always predicted, and costs nothing next to the memory traffic.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/dtype.h"
#include "runtime/tensor.h"

namespace lathe::cpu {

class Values {
 public:
  Values() = default;
  Values(float* data) : Values(data, DType::f32) {}
  explicit Values(BFloat16* data) : Values(data, DType::bf16) {}
  // Null for an absent tensor.
  explicit Values(const Tensor& x) : Values(x.raw(), x.dtype()) {}

  explicit operator bool() const { return data_ != nullptr; }
  bool is_fp32() const { return type_ == DType::f32; }
  float* fp32() const { return static_cast<float*>(data_); }
  const std::byte* bytes() const { return static_cast<const std::byte*>(data_); }
  uint16_t* bf16() const { return static_cast<uint16_t*>(data_); }

  // Null stays null.
  Values operator+(int64_t count) const {
    return {data_ == nullptr ? nullptr : static_cast<std::byte*>(data_) + count * size_of(type_), type_};
  }
  float get(int64_t i) const { return load_as_float(data_, type_, i); }
  void set(int64_t i, float x) const { store_from_float(data_, type_, i, x); }

 private:
  Values(void* data, DType type) : data_(data), type_(type) {}

  void* data_ = nullptr;
  DType type_ = DType::f32;
};

// A row-major matrix whose rows start `pitch` elements apart.
struct MatrixView {
  Values first{};
  int64_t pitch = 0;

  Values row(int64_t r) const { return first + r * pitch; }
  MatrixView from(int64_t r, int64_t c) const { return {row(r) + c, pitch}; }
};

}  // namespace lathe::cpu
