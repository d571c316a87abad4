#include "runtime/reference/elements.h"
#include "runtime/reference/reference_device.h"

namespace lathe {

void ReferenceDevice::mix_forward(const Tensor& y, const RowMix& mix) {
  const Elements<2> result(y), rows(mix.rows), weights(mix.weights);
  const int64_t top_k = mix.places.size(1);
  for (int64_t i = 0; i < y.size(0); ++i) {
    for (int64_t c = 0; c < y.size(1); ++c) {
      double sum = 0;
      for (int64_t j = 0; j < top_k; ++j) {
        const int64_t place = mix.places.data<int32_t>()[i * top_k + j];
        sum += (mix.weights ? weights(i, j) : 1) * rows(place, c);
      }
      result.set({i, c}, sum);
    }
  }
}

void ReferenceDevice::mix_backward(const Tensor& drows, const Tensor& dweights, const Tensor& dy, const RowMix& mix) {
  const Elements<2> rows(mix.rows), weights(mix.weights), dresult(dy), row_gradients(drows), weight_gradients(dweights);
  const int64_t top_k = mix.places.size(1);
  for (int64_t i = 0; i < dy.size(0); ++i) {
    for (int64_t j = 0; j < top_k; ++j) {
      const int64_t place = mix.places.data<int32_t>()[i * top_k + j];
      double dot = 0;
      for (int64_t c = 0; c < dy.size(1); ++c) {
        dot += dresult(i, c) * rows(place, c);
        row_gradients.set({place, c}, weights(i, j) * dresult(i, c));
      }
      weight_gradients.set({i, j}, dot);
    }
  }
}

}  // namespace lathe
