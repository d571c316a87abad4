#include "optim/matrix/eigenbasis.h"

#include <limits>

#include "optim/matrix/selection.h"
#include "runtime/linalg.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// diag(A' B), as [n, 1, k].
Tensor column_dots(const Tensor& a, const Tensor& b) {
  const Tensor terms = empty_like(a);
  multiply_into(terms, a, b);
  return reduced(terms, Reduction::sum, 1);
}

}  // namespace

void Basis::observe(const Tensor& g, double beta, double factor) const {
  if (!q) return;
  matmul_into(statistic, g, g.transposed(),
              {.alpha = static_cast<float>((1 - beta) * factor), .beta = static_cast<float>(beta), .symmetric = true});
}

void Basis::reset() const {
  if (q) set_diagonal_matrix(q, 1);
}

void Basis::decompose() const {
  if (q) eigenvectors_into(q, statistic, rule);
}

Tensor Basis::eigenvalues() const { return column_dots(q, product(statistic, q)); }

void Basis::refresh(const Tensor& v) const {
  if (!q) return;
  const Tensor power = product(scaled_to_unit_max(statistic), q);
  if (v) {
    const Tensor order = descending_order(column_dots(q, power).reshaped({q.size(0), -1}));
    reorder_rows(q.transposed(), order);
    reorder_rows(power.transposed(), order);
    reorder_rows(v, order);
  }
  orthogonal_factor_into(q, power, rule);
}

void Bases::add_slots(std::vector<SlotSpec>& specs, const BlockRegion& region, const std::string& letter) {
  const auto add = [&](const Cut& cut, const std::string& name) {
    if (!cut.active) return;
    for (const std::string& slot : {name, letter + name}) {
      specs.push_back({slot + region.suffix, SlotKind::fp32_only, {region.blocks(), cut.size, cut.size}});
    }
  };
  add(region.rows, "L");
  add(region.cols, "R");
}

Bases::Bases(MatrixBatch& batch, const BlockRegion& region, const char* rule, const std::string& letter) {
  const auto side = [&](const Cut& cut, const std::string& name) -> Basis {
    if (!cut.active) return {};
    const Shape shape{-1, cut.size, cut.size};
    return {batch.slot(name + region.suffix).reshaped(shape), batch.slot(letter + name + region.suffix).reshaped(shape),
            rule};
  };
  left = side(region.rows, "L");
  right = side(region.cols, "R");
}

void Bases::observe(const Tensor& g, double beta) const {
  left.observe(g, beta);
  right.observe(g.transposed(), beta);
}

void Bases::reset() const {
  left.reset();
  right.reset();
}

void Bases::decompose() const {
  left.decompose();
  right.decompose();
}

Tensor Bases::rotate(const Tensor& x) const {
  if (!left.q && !right.q) return cloned(x);
  const Tensor half = left.q ? product(left.q.transposed(), x, rotating) : x;
  return right.q ? product(half, right.q, rotating) : half;
}

Tensor Bases::rotate_back(const Tensor& x) const {
  const Tensor half = left.q ? product(left.q, x, rotating) : x;
  return right.q ? product(half, right.q.transposed(), rotating) : half;
}

void Bases::refresh(const Tensor& m, const Tensor& v) const {
  if (!left.q && !right.q) return;
  const Tensor unrotated = rotate_back(m);
  left.refresh(v);
  right.refresh(v ? v.transposed() : v);
  copy_into(m, rotate(unrotated));
}

float read_rotated_limit(Section& keys) {
  bool guards = true;
  keys.read("guards", guards);
  return guards ? 10 : std::numeric_limits<float>::infinity();
}

void RotatedAdam::read_keys(Section& keys, double& shampoo_beta) {
  beta1.read(keys, "beta1");
  beta2.read(keys, "beta2");
  shampoo_beta = beta2.beta();
  keys.read("shampoo_beta", shampoo_beta, kDecayRate);
  keys.read("eps", eps, kPositive);
}

}  // namespace lathe
