// For a query at position t, over the keys and values at positions s from first_key(t) to t:
//
//   p[s] = softmax_s(scale q . k[s])            out = sum_s p[s] v[s]
//
//   dv[s] += p[s] dout                          dscore[s] = scale p[s] (dout . v[s] - dout . out)
//   dq = sum_s dscore[s] k[s]                   dk[s] += dscore[s] q
#include <algorithm>
#include <cmath>
#include <vector>

#include "runtime/reference/elements.h"
#include "runtime/reference/reference_device.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// [T, D]: what query head h of sequence b uses of x [B, T, H or Hkv, D].
Elements<2> head(const Tensor& x, int64_t b, int64_t h, const AttentionArgs& args) {
  return Elements<2>(x.at(b).transposed(0, 1).at(h / (args.q.size(2) / x.size(2))));
}

double dot(const Elements<2>& a, int64_t i, const Elements<2>& b, int64_t j, int64_t size) {
  double sum = 0;
  for (int64_t d = 0; d < size; ++d) sum += a(i, d) * b(j, d);
  return sum;
}

}  // namespace

void ReferenceDevice::attention_forward(const AttentionArgs& args) {
  const FirstKey first_key(args);
  const Elements<3> lse(args.lse), max_logits(args.max_logits);
  for (int64_t b = 0; b < args.q.size(0); ++b) {
    for (int64_t h = 0; h < args.q.size(2); ++h) {
      const auto of = [&](const Tensor& x) { return head(x, b, h, args); };
      const Elements<2> q = of(args.q), k = of(args.k), v = of(args.v), out = of(args.out);
      for (int t = 0; t < args.q.size(1); ++t) {
        const int first = first_key(b, t);
        std::vector<double> p(t + 1);
        for (int s = first; s <= t; ++s) p[s] = args.scale * dot(q, t, k, s, args.q.size(3));
        const double largest = *std::max_element(p.begin() + first, p.end());  // subtracted so that exp cannot overflow
        double total = 0;
        for (int s = first; s <= t; ++s) {
          p[s] = std::exp(p[s] - largest);
          total += p[s];
        }

        for (int64_t d = 0; d < args.v.size(3); ++d) {
          double sum = 0;
          for (int s = first; s <= t; ++s) sum += p[s] / total * v(s, d);
          out.set({t, d}, sum);
        }
        lse.set({b, h, t}, largest + std::log(total));
        if (args.max_logits) max_logits.set({b, h, t}, largest);
      }
    }
  }
}

void ReferenceDevice::attention_backward(const AttentionArgs& args, const AttentionGradients& gradients) {
  const int64_t dim = args.q.size(3);
  const int64_t value_dim = args.v.size(3);
  const FirstKey first_key(args);
  const Elements<3> lse(args.lse);
  const auto fp32_zeros = [&](const Tensor& x) { return Tensor::zeros(*this, x.shape()); };  // bf16 is rounded once
  const Tensor dq_sum = fp32_zeros(args.q), dk_sum = fp32_zeros(args.k), dv_sum = fp32_zeros(args.v);
  for (int64_t b = 0; b < args.q.size(0); ++b) {
    for (int64_t h = 0; h < args.q.size(2); ++h) {
      const auto of = [&](const Tensor& x) { return head(x, b, h, args); };
      const Elements<2> q = of(args.q), k = of(args.k), v = of(args.v), out = of(args.out);
      const Elements<2> dq = of(dq_sum), dk = of(dk_sum), dv = of(dv_sum), dout = of(gradients.dout);
      for (int t = 0; t < args.q.size(1); ++t) {
        const double dout_dot_out = dot(dout, t, out, t, value_dim);
        for (int s = first_key(b, t); s <= t; ++s) {
          const double p = std::exp(args.scale * dot(q, t, k, s, dim) - lse(b, h, t));
          const double dscore = args.scale * p * (dot(dout, t, v, s, value_dim) - dout_dot_out);
          for (int64_t d = 0; d < dim; ++d) {
            dq.set({t, d}, dq(t, d) + dscore * k(s, d));
            dk.set({s, d}, dk(s, d) + dscore * q(t, d));
          }
          for (int64_t d = 0; d < value_dim; ++d) dv.set({s, d}, dv(s, d) + p * dout(t, d));
        }
      }
    }
  }
  copy_into(gradients.dq, dq_sum);
  copy_into(gradients.dk, dk_sum);
  copy_into(gradients.dv, dv_sum);
}

}  // namespace lathe
