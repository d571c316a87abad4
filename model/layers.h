// The plain layers. Each declares its parameters when it is made, and is then a function.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/config.h"
#include "model/cost.h"
#include "model/residual_stream.h"
#include "runtime/ops/layers.h"
#include "runtime/weights.h"

namespace lathe {

struct Norm : NormParams {
  Norm() = default;
  Norm(const ParamBlock& block, const std::string& name, int64_t width, const ModelConfig& config);

  Tensor operator()(const Tensor& x) const { return norm(x, *this); }
  Tensor operator()(ResidualStream& x) const { return x.normalized(*this); }
  // It saves its input, with the mean and the standard deviation.
  static Cost cost(int64_t width) { return width * Cost{.saved = 1} + Cost{.saved_fp32 = 2}; }
};

// One or more projections of the same input, computed as one matmul. To optimizers they stay separate matrices.
class Linear : public LinearParams {
 public:
  struct Output {
    std::string name;
    int64_t width;
    Role role;
    int64_t heads = 1;
  };

  Linear(const ParamBlock& block, int64_t in, const std::vector<Output>& outputs, float init_std, bool with_bias);

  Tensor operator()(const Tensor& x) const { return linear(x, weight, bias); }
  static Cost cost(int64_t in, int64_t out) { return in * (out * Cost{.flops = 6} + Cost{.saved = 1}); }
};

class Mlp {
 public:
  Mlp(const ParamBlock& block, const std::string& name, const ModelConfig& config)
      : Mlp(block, name, config, config.hidden, config.has_mlp_bias()) {}
  Mlp(const ParamBlock& block, const std::string& name, const ModelConfig& config, int64_t hidden, bool with_bias);

  // down(activation(up(x))) + residual
  Tensor operator()(const Tensor& x, const Tensor& residual = {}) const {
    return feed_forward(x, up_, activation_, down_, residual);
  }
  static Cost cost(const ModelConfig& config, int64_t hidden);

 private:
  Activation activation_;
  Linear up_;
  Linear down_;
};

// An MLP's first projections: `up`, or `gate` and `up`.
std::vector<Linear::Output> up_projections(const std::string& name, Activation activation, int64_t hidden);

// The initial std of a block's matrix with `in` columns, and of one that projects into the residual stream.
float matrix_std(const ModelConfig& config, int64_t in);
float residual_std(const ModelConfig& config, int64_t in);

}  // namespace lathe
