// The element passes on the CPU. The drivers present a tile of elements as fp32 arrays, and convert low-precision ones
// through small buffers. The rule's maths is then a plain vectorised loop.
#pragma once

#include <cstddef>
#include <utility>

#include "optim/element/pass.h"
#include "runtime/base/function_ref.h"
#include "runtime/host/simd_loop.h"
#include "runtime/host/simd_sum.h"

namespace lathe::host {

struct Tile {
  int count;
  Element shared;
  float grad_scale;
  float* weights;
  const float* grad;
  float* slots[kMaxElementSlots];

  // With a constant `stage`, the compiler drops the modifiers that it leaves out.
  Element element(int64_t i, Stage stage = Stage::plain) const {
    Element one = shared;
    one.stage = stage;
    one.p = weights[i];
    one.g = grad[i] * grad_scale;
    return one;
  }
};

// The body sums a tile, and the driver adds up each chunk's tiles.
void measure_tiles(const ElementPass& pass, int slots, FunctionRef<Terms(const Tile&)> body);
// The body updates the tile in place, and the driver stores it.
void apply_tiles(const ElementPass& pass, int slots, FunctionRef<void(const Tile&)> body);

template <class Math, size_t... I>
void measure(const Math& math, const ElementPass& pass, std::index_sequence<I...> /*slots*/) {
  measure_tiles(pass, sizeof...(I), [&](const Tile& tile) {
    return simd_sum<Terms>(tile.count,
                           [math, tile](int64_t i) { return math.measure(tile.element(i), tile.slots[I][i]...); });
  });
}

template <Stage kStage, size_t... I, class Math>
void update_tile(const Math& math, const Tile& tile) {
  simd_loop(tile.count,
            [math, tile](int64_t i) { tile.weights[i] = math.update(tile.element(i, kStage), tile.slots[I][i]...); });
}

template <class Math, size_t... I>
void apply(const Math& math, const ElementPass& pass, std::index_sequence<I...> /*slots*/) {
  apply_tiles(pass, sizeof...(I), [&](const Tile& tile) {
    if (tile.shared.stage == Stage::plain) return update_tile<Stage::plain, I...>(math, tile);
    if (tile.shared.stage == Stage::cautious_decay) return update_tile<Stage::cautious_decay, I...>(math, tile);
    update_tile<Stage::all, I...>(math, tile);
  });
}

}  // namespace lathe::host
