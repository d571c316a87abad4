// The cast to fp8. A thread block holds a tile of 128 x 128 in its registers, 8 x 8 in each thread, so x is read once
// for both factors. The threads of a warp are 4 high and 8 wide, so that its stores fill sectors in both directions.
#include <cuda_fp8.h>

#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/vector.cuh"
#include "runtime/cuda/warp.cuh"
#include "runtime/fp8.h"

namespace lathe::cuda {
namespace {

constexpr int kTile = kFp8Block;
constexpr int kSide = 8;               // of a thread's part
constexpr int kParts = kTile / kSide;  // along a line
static_assert(kParts * kParts == kBlockThreads && 2 * kTile == kBlockThreads);

struct Source {
  const BFloat16* x;
  int64_t rows;
  int64_t cols;
  int64_t pitch;
  int64_t batch_stride;
  bool is_wide;  // x and the rounded values may be accessed 8 at a time
  bool in_squares;
};

// An Fp8Factor.
struct Target {
  explicit Target(const Fp8Factor& factor)
      : rounded(factor.rounded.data<BFloat16>()),
        codes(factor.codes.data<uint8_t>()),
        scales(factor.scales.data<float>()),
        lines(factor.codes ? factor.codes.size(0) : 0),
        depth(factor.codes ? factor.codes.size(1) : 0),
        scale_pitch(factor.scales ? factor.scales.size(1) : 0) {}

  BFloat16* rounded;
  uint8_t* codes;
  float* scales;
  int64_t lines;
  int64_t depth;
  int64_t scale_pitch;
};

struct MostBits {
  __device__ uint32_t operator()(uint32_t a, uint32_t b) const { return a > b ? a : b; }
};

// A thread's elements. They are zero outside the matrix, and below the band.
struct Part {
  Floats<kSide> rows[kSide];
  int64_t top;
  int64_t left;
  int64_t end_row;

  template <bool kByColumns>
  __device__ float at(int line, int i) const {
    return kByColumns ? rows[i][line] : rows[line][i];
  }
};

__device__ inline void load_part(Part& part, const Source& from) {
  LATHE_UNROLL
  for (int r = 0; r < kSide; ++r) {
    part.rows[r] = {};
    if (part.top + r >= part.end_row || part.left >= from.cols) continue;
    const BFloat16* const row = from.x + blockIdx.z * from.batch_stride + (part.top + r) * from.pitch + part.left;
    if (from.is_wide) {
      part.rows[r] = load_vector<kSide>(row);
      continue;
    }
    LATHE_UNROLL
    for (int c = 0; c < kSide; ++c) part.rows[r][c] = part.left + c < from.cols ? to_float(row[c]) : 0;
  }
}

// The largest magnitude in each of the part's lines.
template <bool kByColumns>
__device__ void find_largest(uint32_t* largest, const Part& part) {
  LATHE_UNROLL
  for (int line = 0; line < kSide; ++line) {
    uint32_t most = 0;
    LATHE_UNROLL
    for (int i = 0; i < kSide; ++i) most = MostBits{}(most, magnitude_bits(part.at<kByColumns>(line, i)));
    largest[line] = most;
  }
}

// Exact for a power of two. NaN stays NaN.
__device__ inline float inverse_of(float scale) {
  return scale > 0 ? float_from_bits(0x7f000000U - bits_of(scale)) : scale;
}

// `scales` are those of the part's lines.
template <bool kByColumns>
__device__ void write_rounded(BFloat16* out, const Source& from, const Part& part, const float* scales) {
  LATHE_UNROLL
  for (int r = 0; r < kSide; ++r) {
    if (part.top + r >= part.end_row || part.left >= from.cols) continue;
    BFloat16* const row = out + (blockIdx.z * from.rows + part.top + r) * from.cols + part.left;
    Floats<kSide> values;
    LATHE_UNROLL
    for (int c = 0; c < kSide; ++c) {
      const float scale = scales[kByColumns ? c : r];
      values[c] = round_to_e4m3(part.rows[r][c] * inverse_of(scale)) * scale;
      if (!from.is_wide && part.left + c < from.cols) row[c] = to_bf16(values[c]);
    }
    if (from.is_wide) store_vector(row, values);
  }
}

template <bool kByColumns>
__device__ void write_codes(const Target& to, const Part& part, const float* scales) {
  const int64_t first_line = kByColumns ? part.left : part.top;
  const int64_t start = kByColumns ? part.top : part.left;
  if (first_line >= to.lines || start >= to.depth) return;
  LATHE_UNROLL
  for (int line = 0; line < kSide; ++line) {
    const float inverse = inverse_of(scales[line]);
    const auto pair = [&](int i) -> uint32_t {
      const float2 values{part.at<kByColumns>(line, i) * inverse, part.at<kByColumns>(line, i + 1) * inverse};
      return __nv_cvt_float2_to_fp8x2(values, __NV_SATFINITE, __NV_E4M3);
    };
    store_whole(to.codes + (first_line + line) * to.depth + start,
                uint2{pair(0) | pair(2) << 16, pair(4) | pair(6) << 16});
  }
}

__device__ inline void write_scale(const Target& to, bool in_squares, int64_t line, int64_t block, float scale) {
  if (line >= to.lines || (in_squares && line % kTile != 0)) return;
  to.scales[in_squares ? line / kTile * to.scale_pitch + block : block * to.scale_pitch + line] = scale;
}

__global__ void __launch_bounds__(kBlockThreads)
    fp8_cast_kernel(Source from, Fp8Bands bands, Target rows, Target columns) {
  // The first index is 0 for rows and 1 for columns.
  __shared__ uint32_t largest[2][kParts][kTile + 1];
  __shared__ float scales[2][kTile];
  const Fp8Bands::Band band = bands[blockIdx.y];
  if (band.end <= band.first) return;
  const int down = warp_index() / 2 * 4 + lane_index() / 8;
  const int across = warp_index() % 2 * 8 + lane_index() % 8;
  const int row = down * kSide;
  const int col = across * kSide;
  const int64_t left = int64_t{blockIdx.x} * kTile;
  Part part{{}, band.first + row, left + col, band.end};
  load_part(part, from);
  find_largest<false>(&largest[0][across][row], part);
  find_largest<true>(&largest[1][down][col], part);
  __syncthreads();

  // Each thread finds the scale of one row or column.
  const int way = block_thread() / kTile;
  const int line = block_thread() % kTile;
  uint32_t most = 0;
  for (int i = 0; i < kParts; ++i) most = MostBits{}(most, largest[way][i][line]);
  if (from.in_squares) most = block_reduce(most, MostBits{});
  const float scale = scales[way][line] = fp8_scale(most);
  way == 0 ? write_scale(rows, from.in_squares, band.first + line, blockIdx.x, scale)
           : write_scale(columns, from.in_squares, left + line, blockIdx.y, scale);
  __syncthreads();

  if (rows.rounded != nullptr) write_rounded<false>(rows.rounded, from, part, &scales[0][row]);
  if (columns.rounded != nullptr) write_rounded<true>(columns.rounded, from, part, &scales[1][col]);
  write_codes<false>(rows, part, &scales[0][row]);
  write_codes<true>(columns, part, &scales[1][col]);
}

}  // namespace

void CudaDevice::fp8_cast(const Fp8Cast& args) {
  const Tensor& x = args.x;
  const int64_t batch_stride = x.dims() == 3 ? x.stride(0) : 0;
  const bool is_wide = fits_vectors(DType::bf16, {x.raw(), args.rows.rounded.raw(), args.columns.rounded.raw()},
                                    {x.size(-1), x.stride(-2), batch_stride});
  const Fp8Bands bands(args);
  launch("the cast to fp8", fp8_cast_kernel,
         grid_of(ceil_div(x.size(-1), kTile), bands.count(), x.dims() == 3 ? x.size(0) : 1), kBlockThreads, 0,
         {x.data<BFloat16>(), x.size(-2), x.size(-1), x.stride(-2), batch_stride, is_wide, args.in_squares}, bands,
         Target(args.rows), Target(args.columns));
}

}  // namespace lathe::cuda
