// The memory of one micro-batch's passes through some layers, from the layers' costs.
#pragma once

#include <cstdint>

#include "model/config.h"
#include "runtime/device.h"

namespace lathe {

// As in flops_by_layer, the head and any multi-token layers count as one more layer.
struct LayerRange {
  int64_t begin = 0;
  int64_t end = 0;
};

struct PassShape {
  int64_t tokens = 0;
  DeviceKind device = DeviceKind::cpu;
  DType type = DType::f32;
  bool recompute = false;
  // If the experts' rows travel, a host's buffers hold this multiple of the rows that it sends. Otherwise 0.
  double expert_capacity = 0;
  bool has_waves = false;  // uneven routing could overflow those buffers
  bool fp8 = false;
};

struct ActivationBytes {
  double held = 0;  // from the forward pass until the backward pass
  double peak = 0;  // during either
};

ActivationBytes activations_of(const ModelConfig& config, LayerRange layers, const PassShape& pass);

}  // namespace lathe
