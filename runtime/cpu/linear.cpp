// Matmuls that apply the activation, or its gradient, to each tile while the tile is still in cache.
#include <vector>

#include "runtime/cpu/activation.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/matmul/tiled.h"

namespace lathe::cpu {
namespace {

MatrixView tile_of(const Tensor& x, const Tile& tile) {
  return MatrixView{Values(x), x.size(1)}.from(tile.rows.first, tile.cols.first);
}

}  // namespace

// A gate and its `up` are two matmuls of one shape, and a task takes the same tile of both.
void CpuDevice::activated_linear(const ActivatedLinear& args) {
  const GemmLibrary library = library_for(args.x.dtype());
  const int64_t width = args.y.size(1);
  const Tensor weight = transposed_matrix(args.weight);
  const Tiling tiling = tiling_for(library, args.x, weight.sliced(1, 0, width), false);
  if (tiling.depth.count() > 1 || width == 1) return Kernels::activated_linear(args);

  const MatmulWorkspace workspace(library, args.h, tiling.rows.step, tiling.cols.step);
  std::vector<TiledMatmul> halves;
  for (int64_t first = 0; first < args.h.size(1); first += width) {
    const auto half = [&](const Tensor& x) { return x ? x.sliced(x.dims() - 1, first, first + width) : x; };
    halves.emplace_back(workspace, tiling, half(args.h), args.x, half(weight), MatmulOptions{.bias = half(args.bias)});
  }
  parallel_for(tiling.tile_count(), [&](int64_t index, int thread) {
    for (const TiledMatmul& half : halves) half.run_tile(index, thread);
    const Tile tile = tiling.tile(index);
    activate_tile(tile_of(args.y, tile), {tile_of(args.h, tile), width, args.activation}, tile.rows.size,
                  tile.cols.size);
  });
}

SummedGradient CpuDevice::activated_linear_backward(const ActivatedLinearBackward& args) {
  const Tensor& h = args.h;
  const Tensor& scratch = args.scratch;
  const GemmLibrary library = library_for(h.dtype());
  const Tiling tiling = tiling_for(library, args.dy, args.next_weight, false);
  if (tiling.depth.count() > 1) return Kernels::activated_linear_backward(args);

  const MatmulWorkspace workspace(library, scratch, tiling.rows.step, tiling.cols.step);
  const TiledMatmul tiled(workspace, tiling, scratch, args.dy, args.next_weight, {});
  parallel_for(tiling.tile_count(), [&](int64_t index, int thread) {
    tiled.run_tile(index, thread);
    const Tile tile = tiling.tile(index);
    differentiate_tile(tile_of(h, tile), tile_of(scratch, tile), {tile_of(h, tile), scratch.size(1), args.activation},
                       tile.rows.size, tile.cols.size);
  });
  return {h};
}

}  // namespace lathe::cpu
