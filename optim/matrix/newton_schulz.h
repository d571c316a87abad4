// Newton-Schulz orthogonalization, shared by Muon, NorMuon and Scion.
//
//   X = X / (||X|| + eps)
//   repeat:  A = X X';  X = a X + (b A + c A A) X
//
// Each round maps every singular value s to a s + b s^3 + c s^5, and leaves the singular vectors. The coefficients
// are chosen for a steep start rather than to converge: five rounds bring most values to between 0.7 and 1.2.
#pragma once

#include <cstdint>
#include <optional>

#include "optim/matrix_rule.h"

namespace lathe {

struct NewtonSchulz {
  enum class Table : uint8_t { quintic, quintic_tuned, polar_express };
  enum class Scale : uint8_t { keller, match_adamw, spectral };
  enum class Arithmetic : uint8_t { automatic, fp32, bf16 };
  struct Coefficients {
    float a, b, c;
  };

  Scale update_scale = Scale::keller;
  Table table = Table::quintic;
  Arithmetic arithmetic = Arithmetic::automatic;  // bf16 when training in bf16 on a GPU, else fp32
  int64_t steps = 5;
  float eps = 1e-7f;
  std::optional<Coefficients> triple{};  // for every round, in place of the table

  void read_keys(Section& keys);

  // Orthogonalizes fp32 x [n, rows, cols], which it may overwrite. The result may be bf16.
  Tensor operator()(const Tensor& x, const MatrixBatch& batch) const;
  // The factor that `update_scale` puts on the result.
  float scale(const ParamInfo& shape) const;
  ProductFlops flops(const ParamInfo& shape) const;
  // The type to iterate in, for a model that trains in `compute`.
  DType type(const Device& device, DType compute) const;
};

}  // namespace lathe
