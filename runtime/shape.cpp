#include "runtime/shape.h"

#include <algorithm>

#include "runtime/base/require.h"

namespace lathe {

Shape::Shape(std::initializer_list<int64_t> sizes) {
  for (const int64_t size : sizes) push_back(size);
}

int64_t Shape::numel() const { return product(0, dims_); }

int Shape::resolve(int dim) const {
  LATHE_REQUIRE(dim >= -dims_ && dim < dims_, "shape {} has no dimension {}", to_string(*this), dim);
  return dim < 0 ? dim + dims_ : dim;
}

void Shape::push_back(int64_t size) {
  LATHE_REQUIRE(dims_ < kMaxDims, "a tensor has at most {} dimensions", kMaxDims);
  sizes_[dims_++] = size;
}

Shape Shape::with(int dim, int64_t size) const {
  Shape changed = *this;
  changed[dim] = size;
  return changed;
}

int64_t Shape::product(int first, int last) const {
  int64_t result = 1;
  for (int dim = first; dim < last; ++dim) result *= sizes_[dim];
  return result;
}

Shape Shape::contiguous_strides() const {
  Shape strides = *this;
  for (int dim = 0; dim < dims_; ++dim) strides[dim] = product(dim + 1, dims_);
  return strides;
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.dims() >= b.dims() ? a : b;
  for (int dim = -1; dim >= -std::min(a.dims(), b.dims()); --dim) {
    LATHE_REQUIRE(a[dim] == b[dim] || a[dim] == 1 || b[dim] == 1, "shapes {} and {} do not broadcast", to_string(a),
                  to_string(b));
    result[dim] = a[dim] == 1 ? b[dim] : a[dim];
  }
  return result;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

}  // namespace lathe
