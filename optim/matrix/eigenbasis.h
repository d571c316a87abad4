// Shampoo's statistics L ~ G G' and R ~ G' G, and their eigenbases, for a batch of preconditioner blocks. SOAP and its
// relatives are built from these.
#pragma once

#include <string>
#include <vector>

#include "optim/matrix/blocks.h"
#include "optim/matrix_rule.h"
#include "runtime/kernels.h"

namespace lathe {

// One side's statistic and basis, both [n, k, k]. An inactive side has neither: its basis is the identity.
struct Basis {
  Tensor statistic;
  Tensor q;
  const char* rule = "";  // for warnings

  // statistic = ema(statistic, factor g g'), where g has this side first.
  void observe(const Tensor& g, double beta, double factor = 1) const;

  // q = the identity.
  void reset() const;
  // q = the statistic's eigenvectors, largest eigenvalue first. A failure leaves q as it is.
  void decompose() const;
  // diag(Q' L Q), as [n, 1, k].
  Tensor eigenvalues() const;
  // One power iteration: Q = qr(L Q). Given v, with this side first, it first sorts the basis by its eigenvalues, and
  // v's rows with it.
  void refresh(const Tensor& v) const;
};

struct Bases {
  Basis left;
  Basis right;
  MatmulOptions rotating;

  // The slots L, QL, R and QR of a region's active sides. Shampoo keeps another square matrix in each basis's place,
  // under another `letter` than Q.
  static void add_slots(std::vector<SlotSpec>& specs, const BlockRegion& region, const std::string& letter = "Q");
  Bases(MatrixBatch& batch, const BlockRegion& region, const char* rule, const std::string& letter = "Q");

  // These three act on both sides.
  void observe(const Tensor& g, double beta) const;
  void reset() const;
  void decompose() const;

  // QL' x QR, as a new tensor.
  Tensor rotate(const Tensor& x) const;
  // QL x QR'.
  Tensor rotate_back(const Tensor& x) const;
  // Refreshes both sides, and rotates m from the old bases into the new ones. Without v, nothing is sorted.
  void refresh(const Tensor& m, const Tensor& v = {}) const;
};

// Reads the key `guards`, and returns the bound on each element of a rotated direction.
float read_rotated_limit(Section& keys);

struct RotatedAdam {
  Ema beta1;
  Ema beta2;
  float eps = 1e-8f;
  float correction = 1;
  float limit = 0;

  // Also reads the statistics' beta, whose default is beta2.
  void read_keys(Section& keys, double& shampoo_beta);

  // z comes in as the rotated gradient, and leaves as the rotated direction.
  LATHE_HOST_DEVICE void operator()(float& z, float& m, float& v) const {
    beta1(m, z);
    beta2(v, z * z);
    z = clamped(correction * m / (sqrtf(v) + eps), -limit, limit);
  }
};

}  // namespace lathe
