// What APOLLO takes from Fira. The maths is in fira.cpp.
#pragma once

#include "optim/rules/galore.h"

namespace lathe {

// Which part of a matrix shares one factor: a column, or all of it.
enum class ScaleType : uint8_t { channel, tensor };

// Multiplies projected.g by ||N|| / ||R||, and limits the growth of its norm. Needs last_norm_slot().
void scale_as_adam_did(const Projected& projected, ScaleType type, MatrixBatch& batch);

inline SlotSpec last_norm_slot() { return {"s_prev", SlotKind::fp32_only, {1, 1}}; }

}  // namespace lathe
