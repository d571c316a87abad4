// Attention for any type, head size and mask, and the choice between it, our tensor-core kernels and cuDNN.
//
// A warp computes one row of the result, and reads 32 keys (or queries) at a time. First each lane computes the weight
// of one of those 32 rows. Then the lanes divide the D columns among them, and add the weighted rows.
#include <utility>

#include "runtime/cuda/attention/attention.h"

#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/cuda/attention/by_cudnn.h"
#include "runtime/cuda/attention/cudnn_attention.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/cuda/vector.cuh"
#include "runtime/cuda/warp.cuh"

namespace lathe::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

// Position t of a head of sequence b, from its number in [B, heads, time].
struct Position {
  int64_t b;
  int64_t head;
  int t;

  __device__ Position(int64_t index, int64_t heads, int64_t time)
      : b(index / time / heads), head(index / time % heads), t(static_cast<int>(index % time)) {}
};

// The dot product of two rows, over their vectors first, first + step, ...
template <int N, class T>
__device__ float dot(const T* a, const T* b, int64_t size, int first = 0, int step = 1) {
  float sum = 0;
  LATHE_NO_UNROLL
  for (int64_t d = int64_t{first} * N; d < size; d += int64_t{step} * N) {
    const Floats<N> x = load_vector<N>(a + d);
    const Floats<N> y = load_vector<N>(b + d);
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) sum = fmaf(x[i], y[i], sum);
  }
  return sum;
}

// A warp's running sum of weighted rows, in shared memory. A kernel's second RowSum starts `before` floats in.
class RowSum {
 public:
  LATHE_HOST_DEVICE static int64_t floats(int64_t size) { return kWarps * (kWarpSize + size); }

  __device__ explicit RowSum(int64_t size, int64_t before = 0)
      : weights_(dynamic_shared<float>() + before + warp_index() * (kWarpSize + size)),
        sums_(weights_ + kWarpSize),
        size_(size) {
    for (int64_t d = lane_index(); d < size_; d += kWarpSize) sums_[d] = 0;
  }

  // sum = keep sum + the first `count` rows, row i times the weight that lane i passes.
  template <class T>
  __device__ void add(float weight, const T* rows, int64_t stride, int count, float keep = 1) const {
    weights_[lane_index()] = weight;
    __syncwarp();
    for (int64_t d = lane_index(); d < size_; d += kWarpSize) {
      float sum = sums_[d] * keep;
      for (int i = 0; i < count; ++i) sum = fmaf(weights_[i], to_float(rows[i * stride + d]), sum);
      sums_[d] = sum;
    }
    __syncwarp();
  }

  template <class T>
  __device__ void write(T* row, float factor) const {
    for (int64_t d = lane_index(); d < size_; d += kWarpSize) store(row[d], sums_[d] * factor);
  }

 private:
  float* weights_;
  float* sums_;
  int64_t size_;
};

template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    forward_kernel(T* out, float* lse, float* max_logits, Qkv<T> in, AttentionShape shape) {
  const Position query(grid_warp(), shape.heads, shape.time);
  if (query.b >= shape.batch) return;
  const T* q = in.q + shape.queries(query.b, query.head) + query.t * shape.q_pitch;
  const T* k = in.k + shape.keys(query.b, query.head / shape.group_size());
  const T* v = in.v + shape.values(query.b, query.head / shape.group_size());

  const RowSum result(shape.value_dim);
  float largest = -INFINITY;
  float sum = 0;  // this lane's part of the sum of exp(score - largest)
  for (int first = shape.first_key(query.b, query.t); first <= query.t; first += kWarpSize) {
    const int key = first + lane_index();
    const float score = key <= query.t ? dot<N>(q, k + key * shape.k_pitch, shape.head_dim) * shape.scale : -INFINITY;
    const float previous = largest;
    largest = max_or_nan(largest, warp_max(score));
    const float keep = expf(previous - largest);
    const float weight = expf(score - largest);
    sum = sum * keep + weight;
    result.add(weight, v + first * shape.v_pitch, shape.v_pitch, smaller(kWarpSize, query.t + 1 - first), keep);
  }
  sum = warp_sum(sum);
  result.write(out + shape.outputs(query.b, query.head) + query.t * shape.out_pitch(), 1 / sum);
  if (lane_index() != 0) return;
  lse[grid_warp()] = largest + logf(sum);
  if (max_logits != nullptr) max_logits[grid_warp()] = largest;
}

// Computes each query's QueryStats, padding included, with `lanes` lanes per query.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads)
    stats_kernel(QueryStats* stats, const T* dout, const T* out, const float* lse, AttentionShape shape, int lanes) {
  const int64_t index = grid_thread() / lanes;
  const Position query(index, shape.heads, shape.padded_time());
  const int lane = block_thread() % lanes;
  const bool is_real = query.b < shape.batch && query.t < shape.time;
  const int64_t row = shape.outputs(query.b, query.head) + query.t * shape.out_pitch();
  const float delta = warp_sum(is_real ? dot<N>(dout + row, out + row, shape.value_dim, lane, lanes) : 0.0f, lanes);
  if (lane != 0 || query.b >= shape.batch) return;
  stats[index] = {is_real ? lse[(query.b * shape.heads + query.head) * shape.time + query.t] : 0.0f, delta};
}

// p, and ds before it is scaled, for one query and one key.
struct Weights {
  float p = 0;
  float ds = 0;
};

template <int N, class T>
__device__ Weights weights_of(const T* q, const T* dout, QueryStats stats, const T* k, const T* v,
                              const AttentionShape& shape) {
  const float p = expf(dot<N>(q, k, shape.head_dim) * shape.scale - stats.lse);
  return {p, p * (dot<N>(dout, v, shape.value_dim) - stats.delta)};
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    dq_kernel(Qkv<T> d, const T* dout, const QueryStats* stats, Qkv<T> in, AttentionShape shape) {
  const Position query(grid_warp(), shape.heads, shape.time);
  if (query.b >= shape.batch) return;
  const int64_t q_at = shape.queries(query.b, query.head) + query.t * shape.q_pitch;
  const T* dout_row = dout + shape.outputs(query.b, query.head) + query.t * shape.out_pitch();
  const QueryStats own_stats = stats[shape.stats(query.b, query.head) + query.t];
  const T* k = in.k + shape.keys(query.b, query.head / shape.group_size());
  const T* v = in.v + shape.values(query.b, query.head / shape.group_size());

  const RowSum dq(shape.head_dim);
  for (int first = shape.first_key(query.b, query.t); first <= query.t; first += kWarpSize) {
    const int key = first + lane_index();
    Weights weights;
    if (key <= query.t) {
      weights =
          weights_of<N>(in.q + q_at, dout_row, own_stats, k + key * shape.k_pitch, v + key * shape.v_pitch, shape);
    }
    dq.add(weights.ds, k + first * shape.k_pitch, shape.k_pitch, smaller(kWarpSize, query.t + 1 - first));
  }
  dq.write(d.q + q_at, shape.scale);
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads, 4)  // more thread blocks than this would spill registers
    dkv_kernel(Qkv<T> d, const T* dout, const QueryStats* stats, Qkv<T> in, AttentionShape shape) {
  const Position key(grid_warp(), shape.kv_heads, shape.time);
  if (key.b >= shape.batch) return;
  const int64_t out_pitch = shape.out_pitch();
  const int64_t k_at = shape.keys(key.b, key.head) + key.t * shape.k_pitch;
  const int64_t v_at = shape.values(key.b, key.head) + key.t * shape.v_pitch;
  // The queries that see this key are one range, since first_key never falls.
  const auto is_seen_by = [&](int query) { return query < shape.time && shape.first_key(key.b, query) <= key.t; };

  const RowSum dk(shape.head_dim);
  const RowSum dv(shape.value_dim, RowSum::floats(shape.head_dim));
  for (int64_t head = key.head * shape.group_size(); head < (key.head + 1) * shape.group_size(); ++head) {
    const T* q = in.q + shape.queries(key.b, head);
    const T* dout_rows = dout + shape.outputs(key.b, head);
    for (int first = key.t; is_seen_by(first); first += kWarpSize) {
      const int query = first + lane_index();
      Weights weights;
      if (is_seen_by(query)) {
        weights = weights_of<N>(q + query * shape.q_pitch, dout_rows + query * out_pitch,
                                stats[shape.stats(key.b, head) + query], in.k + k_at, in.v + v_at, shape);
      }
      const int count = smaller(kWarpSize, shape.time - first);
      dk.add(weights.ds, q + first * shape.q_pitch, shape.q_pitch, count);
      dv.add(weights.p, dout_rows + first * out_pitch, out_pitch, count);
    }
  }
  dk.write(d.k + k_at, shape.scale);
  dv.write(d.v + v_at, 1);
}

// From about this sequence length on, the kernels above take most of a step's time.
constexpr int64_t kSlowFromTime = 256;

dim3 warp_per_row(const AttentionShape& shape, int64_t heads) {
  return grid_for(shape.batch * heads * shape.time, kWarps);
}

size_t row_sum_bytes(int64_t size) { return sizeof(float) * RowSum::floats(size); }

bool suits_vectors(const AttentionArgs& args, const AttentionGradients& d = {}) {
  return fits_vectors(
      args.q.dtype(),
      {args.out.raw(), args.q.raw(), args.k.raw(), args.v.raw(), d.dq.raw(), d.dk.raw(), d.dv.raw(), d.dout.raw()},
      {args.q.size(3), args.v.size(3), args.q.stride(1), args.k.stride(1), args.v.stride(1)});
}

bool suits_flash(const AttentionArgs& args) {
  return args.q.dtype() == DType::bf16 && has_flash_kernels(args.k.size(3), args.v.size(3)) &&
         (args.k.size(3) != args.v.size(3) || args.k.stride(1) == args.v.stride(1));
}

bool takes_flash(const AttentionArgs& args) {
  return suits_flash(args) &&
         may_use(FastPath::flash_attention, {args.k.size(3), args.v.size(3), args.mask.is_causal_only() ? 0 : 1});
}

void warn_once_if_slow(const AttentionArgs& args) {
  static bool has_warned = false;
  if (args.q.size(1) < kSlowFromTime || suits_flash(args) || cudnn_shape(args)) return;
  if (std::exchange(has_warned, true)) return;
  warn(
      "attention runs without tensor cores, which is many times slower; with any mask, they take bf16 and heads of 32, "
      "64, 96, 128 or 256, or of 192 with values of 128");
}

}  // namespace

bool CudaDevice::has_attention_workspace() const {
  try {
    return !is_turned_off(FastPath::cudnn_attention) && !cudnn_version().empty() && !nvrtc_version().empty();
  } catch (const InputError&) {
    return false;
  }
}

void CudaDevice::attention_forward(const AttentionArgs& args) {
  if (!args.is_prompt) warn_once_if_slow(args);
  const bool wide = suits_vectors(args);
  // cuDNN builds a plan for each length, which does not pay for a prompt.
  if (wide && !args.is_prompt && forward_by_cudnn(args, attention_backward_)) return;
  if (wide && takes_flash(args)) return flash_forward(args);
  const AttentionShape shape(args);
  dispatch(args.q.dtype(), wide, [&]<class T, int N>() {
    launch("attention_forward", forward_kernel<T, N>, warp_per_row(shape, shape.heads), kThreads,
           row_sum_bytes(shape.value_dim), args.out.data<T>(), args.lse.data<float>(), args.max_logits.data<float>(),
           Qkv<T>(args), shape);
  });
}

void CudaDevice::attention_backward(const AttentionArgs& args, const AttentionGradients& gradients) {
  const bool wide = suits_vectors(args, gradients);
  if (wide && backward_by_cudnn(args, gradients, attention_backward_)) return;
  const AttentionShape shape(args);
  const int64_t padded_queries = shape.batch * shape.heads * shape.padded_time();
  const Tensor stats_memory = Tensor::empty(*this, {padded_queries, 2});
  auto* stats = stats_memory.data<QueryStats>();
  dispatch(args.q.dtype(), wide, [&]<class T, int N>() {
    const T* dout = gradients.dout.data<T>();
    const int lanes = lanes_for(shape.value_dim / N);
    launch("attention_stats", stats_kernel<T, N>, grid_for(padded_queries * lanes), kBlockThreads, 0, stats, dout,
           args.out.data<T>(), args.lse.data<float>(), shape, lanes);
    if (wide && takes_flash(args)) return flash_backward(args, gradients, stats);
    launch("attention_dq", dq_kernel<T, N>, warp_per_row(shape, shape.heads), kThreads, row_sum_bytes(shape.head_dim),
           Qkv<T>(gradients), dout, stats, Qkv<T>(args), shape);
    launch("attention_dkv", dkv_kernel<T, N>, warp_per_row(shape, shape.kv_heads), kThreads,
           row_sum_bytes(shape.head_dim) + row_sum_bytes(shape.value_dim), Qkv<T>(gradients), dout, stats, Qkv<T>(args),
           shape);
  });
}

}  // namespace lathe::cuda
