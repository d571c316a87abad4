// The sizes from which fast paths are taken. They come from counting work and bytes, and not from timing a card.
#pragma once

#include <cstdint>

#include "runtime/cuda/driver/context.h"

namespace lathe::cuda {

// A matmul is timed from about 15 microseconds on an H100. For a shorter one we would only measure the launch.
inline double least_flops_for_timing() { return 0x1p26 * properties().multiProcessorCount; }

// One call takes the eigenproblems of up to this many elements and matrices. The library's workspace grows with both,
// and larger matrices keep the GPU busy alone.
inline constexpr int64_t kMostBatchedEigenElements = 1 << 24;
inline constexpr int64_t kMostBatchedEigenproblems = 256;

// Each panel of a symmetric matmul must still fill the GPU with the library's tiles, which are about 128 x 128.
inline int64_t least_tiles_for_panels() { return 4 * int64_t{properties().multiProcessorCount}; }
// On the tensor cores, panels save less than the mirroring costs if the depth is below this.
inline constexpr int64_t kLeastTensorCorePanelDepth = 1024;

// The norm's one-pass gradient gives at least this many rows to each group of threads, and a multiprocessor needs two
// groups.
inline constexpr int64_t kOnePassNormRows = 32;
inline int64_t least_rows_for_one_pass_norm() { return 2 * kOnePassNormRows * properties().multiProcessorCount; }

}  // namespace lathe::cuda
