#include <cmath>
#include <vector>

#include "runtime/reference/elements.h"
#include "runtime/reference/reference_device.h"

namespace lathe {
namespace {

void write_gradient(const GradientTarget& target, const std::vector<double>& gradient) {
  if (!target.tensor) return;
  const Elements<1> out(target.tensor);
  for (int64_t c = 0; c < target.tensor.numel(); ++c) out.set({c}, gradient[c] + (target.accumulate ? out(c) : 0));
}

}  // namespace

void ReferenceDevice::norm_forward(const NormForward& args) {
  const Elements<3> x(args.x), residual(args.residual), s(args.residual ? args.sum : args.x), y(args.y);
  const Elements<2> stats(args.stats);
  const Elements<1> weight(args.weight), bias(args.bias);
  const int64_t width = args.x.size(2);
  const auto count = static_cast<double>(width);

  for (int64_t row = 0; row < args.stats.size(0); ++row) {
    const int64_t i = row / args.x.size(1);
    const int64_t j = row % args.x.size(1);
    if (args.residual) {
      for (int64_t c = 0; c < width; ++c) s.set({i, j, c}, x(i, j, c) + residual(i, j, c));
    }
    double mean = 0;
    if (args.kind == NormKind::layer) {
      for (int64_t c = 0; c < width; ++c) mean += s(i, j, c) / count;
    }
    double variance = 0;
    for (int64_t c = 0; c < width; ++c) variance += (s(i, j, c) - mean) * (s(i, j, c) - mean) / count;
    const double rstd = 1 / std::sqrt(variance + args.eps);

    for (int64_t c = 0; c < width; ++c) {
      y.set({i, j, c}, (s(i, j, c) - mean) * rstd * (args.offset + weight(c)) + (args.bias ? bias(c) : 0));
    }
    stats.set({row, 0}, mean);
    stats.set({row, 1}, rstd);
  }
}

// With n = (x - mean) rstd and dn = dy gain:  dx = rstd (dn - mean(dn) - n mean(dn n)).
// RMSNorm subtracts no mean, so it lacks the mean(dn) term.
void ReferenceDevice::norm_backward(const NormBackward& args) {
  const Elements<3> x(args.x), dy(args.dy), dsum(args.dsum), dx(args.dx);
  const Elements<2> stats(args.stats);
  const Elements<1> weight(args.weight);
  const int64_t width = args.x.size(2);
  const auto count = static_cast<double>(width);
  std::vector<double> dweight(width), dbias(width), n(width), dn(width);

  for (int64_t row = 0; row < args.stats.size(0); ++row) {
    const int64_t i = row / args.x.size(1);
    const int64_t j = row % args.x.size(1);
    const double mean = stats(row, 0);
    const double rstd = stats(row, 1);
    double mean_dn = 0;
    double mean_dn_n = 0;
    for (int64_t c = 0; c < width; ++c) {
      n[c] = (x(i, j, c) - mean) * rstd;
      dn[c] = dy(i, j, c) * (args.offset + weight(c));
      if (args.kind == NormKind::layer) mean_dn += dn[c] / count;
      mean_dn_n += dn[c] * n[c] / count;
      dweight[c] += dy(i, j, c) * n[c];
      dbias[c] += dy(i, j, c);
    }
    for (int64_t c = 0; c < width; ++c) {
      dx.set({i, j, c}, rstd * (dn[c] - mean_dn - n[c] * mean_dn_n) + (args.dsum ? dsum(i, j, c) : 0));
    }
  }
  write_gradient(args.dweight, dweight);
  write_gradient(args.dbias, dbias);
}

}  // namespace lathe
