#include "runtime/element_math.h"
#include "runtime/reference/elements.h"
#include "runtime/reference/reference_device.h"

namespace lathe {

void ReferenceDevice::activation_forward(const Tensor& y, const Tensor& x, Activation activation) {
  const Elements<2> in(x), out(y);
  const int64_t width = y.size(1);
  with_function_of(activation, [&](auto f) {
    for (int64_t i = 0; i < y.size(0); ++i) {
      for (int64_t j = 0; j < width; ++j) {
        const double up = is_gated(activation) ? in(i, width + j) : 1;
        out.set({i, j}, f.value(static_cast<float>(in(i, j))) * up);
      }
    }
  });
}

void ReferenceDevice::activation_backward(const Tensor& dx, const Tensor& dy, const Tensor& x, Activation activation) {
  const Elements<2> in(x), dout(dy), din(dx);
  const int64_t width = dy.size(1);
  with_function_of(activation, [&](auto f) {
    for (int64_t i = 0; i < dy.size(0); ++i) {
      for (int64_t j = 0; j < width; ++j) {
        const auto z = static_cast<float>(in(i, j));
        const double up = is_gated(activation) ? in(i, width + j) : 1;
        din.set({i, j}, dout(i, j) * f.derivative(z) * up);
        if (is_gated(activation)) din.set({i, width + j}, dout(i, j) * f.value(z));
      }
    }
  });
}

}  // namespace lathe
