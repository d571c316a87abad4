// Attention for any type and head size, and the choice between it, our tensor-core kernels and cuDNN.
//
// A warp owns one row of the result and meets 32 rows of the other side at a time. First each lane works out the
// weight of one of those rows; then the lanes share out the D columns, and add the weighted rows.
#include <utility>

#include "runtime/cuda/attention/attention.h"

#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/cuda/attention/cudnn_attention.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/cuda/vector.cuh"
#include "runtime/cuda/warp.cuh"
#include "runtime/tape.h"
#include "runtime/workspace.h"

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

// Over vectors first, first + step, ... of two rows.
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

// A warp's running sum of weighted rows, in shared memory. A block may have several per warp, numbered by `slot`.
class RowSum {
 public:
  static size_t shared_bytes(int slots, int64_t size) { return sizeof(float) * slots * kWarps * (kWarpSize + size); }

  __device__ RowSum(int slot, int64_t size)
      : weights_(dynamic_shared<float>() + (slot * kWarps + warp_index()) * (kWarpSize + size)),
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
__global__ void __launch_bounds__(kThreads) forward_kernel(T* out, float* lse, const T* qkv, AttentionShape shape) {
  const Position query(grid_warp(), shape.heads, shape.time);
  if (query.b >= shape.batch) return;
  const int64_t width = shape.width();
  const T* q = qkv + shape.queries(query.b, query.head) + query.t * width;
  const T* k = qkv + shape.keys(query.b, query.head / shape.group_size());
  const T* v = qkv + shape.values(query.b, query.head / shape.group_size());

  const RowSum result(0, shape.head_dim);
  float largest = -INFINITY;
  float sum = 0;  // this lane's part of the sum of exp(score - largest)
  for (int first = 0; first <= query.t; first += kWarpSize) {
    const int key = first + lane_index();
    const float score = key <= query.t ? dot<N>(q, k + key * width, shape.head_dim) * shape.scale : -INFINITY;
    const float previous = largest;
    largest = max_or_nan(largest, warp_max(score));
    const float keep = expf(previous - largest);
    const float weight = expf(score - largest);
    sum = sum * keep + weight;
    result.add(weight, v + first * width, width, smaller(kWarpSize, query.t + 1 - first), keep);
  }
  sum = warp_sum(sum);
  result.write(out + shape.outputs(query.b, query.head) + query.t * shape.out_width(), 1 / sum);
  if (lane_index() == 0) lse[grid_warp()] = largest + logf(sum);
}

// A group of `lanes` lanes per query, padding included.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads)
    stats_kernel(QueryStats* stats, const T* dout, const T* out, const float* lse, AttentionShape shape, int lanes) {
  const int64_t index = grid_thread() / lanes;
  const Position query(index, shape.heads, shape.padded_time());
  const int lane = block_thread() % lanes;
  const bool is_real = query.b < shape.batch && query.t < shape.time;
  const int64_t row = shape.outputs(query.b, query.head) + query.t * shape.out_width();
  const float delta = warp_sum(is_real ? dot<N>(dout + row, out + row, shape.head_dim, lane, lanes) : 0.0f, lanes);
  if (lane != 0 || query.b >= shape.batch) return;
  stats[index] = {is_real ? lse[(query.b * shape.heads + query.head) * shape.time + query.t] : 0.0f, delta};
}

// p, and ds before its division by sqrt(D), for one query and one key.
struct Weights {
  float p = 0;
  float ds = 0;
};

template <int N, class T>
__device__ Weights weights_of(const T* q, const T* dout, QueryStats stats, const T* k, const T* v,
                              const AttentionShape& shape) {
  const float p = expf(dot<N>(q, k, shape.head_dim) * shape.scale - stats.lse);
  return {p, p * (dot<N>(dout, v, shape.head_dim) - stats.delta)};
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    dq_kernel(T* dqkv, const T* dout, const QueryStats* stats, const T* qkv, AttentionShape shape) {
  const Position query(grid_warp(), shape.heads, shape.time);
  if (query.b >= shape.batch) return;
  const int64_t width = shape.width();
  const int64_t q_at = shape.queries(query.b, query.head) + query.t * width;
  const T* dout_row = dout + shape.outputs(query.b, query.head) + query.t * shape.out_width();
  const QueryStats own_stats = stats[shape.stats(query.b, query.head) + query.t];
  const T* k = qkv + shape.keys(query.b, query.head / shape.group_size());
  const T* v = qkv + shape.values(query.b, query.head / shape.group_size());

  const RowSum dq(0, shape.head_dim);
  for (int first = 0; first <= query.t; first += kWarpSize) {
    const int key = first + lane_index();
    Weights weights;
    if (key <= query.t)
      weights = weights_of<N>(qkv + q_at, dout_row, own_stats, k + key * width, v + key * width, shape);
    dq.add(weights.ds, k + first * width, width, smaller(kWarpSize, query.t + 1 - first));
  }
  dq.write(dqkv + q_at, shape.scale);
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads, 4)  // more blocks than this would spill registers
    dkv_kernel(T* dqkv, const T* dout, const QueryStats* stats, const T* qkv, AttentionShape shape) {
  const Position key(grid_warp(), shape.kv_heads, shape.time);
  if (key.b >= shape.batch) return;
  const int64_t width = shape.width();
  const int64_t out_width = shape.out_width();
  const int64_t k_at = shape.keys(key.b, key.head) + key.t * width;
  const int64_t v_at = shape.values(key.b, key.head) + key.t * width;

  const RowSum dk(0, shape.head_dim);
  const RowSum dv(1, shape.head_dim);
  for (int64_t head = key.head * shape.group_size(); head < (key.head + 1) * shape.group_size(); ++head) {
    const T* q = qkv + shape.queries(key.b, head);
    const T* dout_rows = dout + shape.outputs(key.b, head);
    for (int first = key.t; first < shape.time; first += kWarpSize) {
      const int query = first + lane_index();
      Weights weights;
      if (query < shape.time) {
        weights = weights_of<N>(q + query * width, dout_rows + query * out_width,
                                stats[shape.stats(key.b, head) + query], qkv + k_at, qkv + v_at, shape);
      }
      const int count = smaller(kWarpSize, shape.time - first);
      dk.add(weights.ds, q + first * width, width, count);
      dv.add(weights.p, dout_rows + first * out_width, out_width, count);
    }
  }
  dk.write(dqkv + k_at, shape.scale);
  dv.write(dqkv + v_at, 1);
}

// From about this length these kernels take most of a step.
constexpr int64_t kSlowFromTime = 256;

dim3 warp_per_row(const AttentionShape& shape, int64_t heads) {
  return grid_for(shape.batch * heads * shape.time, kWarps);
}

// These two are for tensors that suit vectors, and the second for bf16.
bool takes_cudnn(const Tensor& qkv, const HeadLayout& layout, AttentionPass pass) {
  return suits_cudnn(qkv.size(1), layout, qkv.dtype()) &&
         may_use(FastPath::cudnn_attention,
                 {qkv.size(0), qkv.size(1), layout.heads, layout.kv_heads, layout.head_dim, static_cast<int>(pass)});
}

bool takes_flash(const AttentionShape& shape) {
  return has_flash_kernels(shape.head_dim) && may_use(FastPath::flash_attention, {shape.head_dim});
}

}  // namespace

bool CudaDevice::has_attention_workspace() const {
  try {
    return !is_turned_off(FastPath::cudnn_attention) && !cudnn_version().empty() && !nvrtc_version().empty();
  } catch (const InputError&) {
    return false;
  }
}

void CudaDevice::attention_forward(const Tensor& out, const Tensor& lse, const Tensor& qkv, const HeadLayout& layout) {
  static bool has_warned = false;
  if (qkv.size(1) >= kSlowFromTime && !suits_cudnn(qkv.size(1), layout, qkv.dtype()) &&
      !std::exchange(has_warned, true)) {
    warn(
        "attention runs without tensor cores, which is many times slower; they need bf16 and a head size that is a "
        "multiple of 8, up to 256");
  }
  if (!fits_vectors(qkv.dtype(), {out.raw(), qkv.raw()}, {}) || !takes_cudnn(qkv, layout, AttentionPass::forward)) {
    return prompt_attention(out, lse, qkv, layout);
  }
  // The backward pass is tried now, before the activations fill the memory.
  if (Tape::active() != nullptr) takes_cudnn(qkv, layout, attention_backward_);
  cudnn_attention_forward(out, lse, qkv, layout);
}

// By our own kernels, since cuDNN builds a plan for each length.
void CudaDevice::prompt_attention(const Tensor& out, const Tensor& lse, const Tensor& qkv, const HeadLayout& layout) {
  const AttentionShape shape(qkv, layout);
  const bool wide = fits_vectors(qkv.dtype(), {out.raw(), qkv.raw()}, {layout.head_dim});
  const bool suits_tensor_cores = wide && qkv.dtype() == DType::bf16;
  if (suits_tensor_cores && takes_flash(shape)) {
    return flash_forward(out.data<BFloat16>(), lse.data<float>(), qkv.data<BFloat16>(), shape);
  }
  dispatch(qkv.dtype(), wide, [&]<class T, int N>() {
    launch("attention_forward", forward_kernel<T, N>, warp_per_row(shape, shape.heads), kThreads,
           RowSum::shared_bytes(1, shape.head_dim), out.data<T>(), lse.data<float>(), qkv.data<T>(), shape);
  });
}

void CudaDevice::attention_backward(const Tensor& dqkv, const Tensor& dout, const Tensor& out, const Tensor& lse,
                                    const Tensor& qkv, const HeadLayout& layout) {
  const AttentionShape shape(qkv, layout);
  const bool wide = fits_vectors(qkv.dtype(), {dqkv.raw(), dout.raw(), out.raw(), qkv.raw()}, {layout.head_dim});
  const bool suits_tensor_cores = wide && qkv.dtype() == DType::bf16;
  if (wide && takes_cudnn(qkv, layout, attention_backward_)) {
    return cudnn_attention_backward(dqkv, dout, out, lse, qkv, layout, attention_backward_);
  }
  const int64_t padded_queries = shape.batch * shape.heads * shape.padded_time();
  const Tensor stats_memory = Tensor::empty(*this, {padded_queries, 2});
  auto* stats = stats_memory.data<QueryStats>();
  dispatch(qkv.dtype(), wide, [&]<class T, int N>() {
    const int lanes = lanes_for(shape.head_dim / N);
    launch("attention_stats", stats_kernel<T, N>, grid_for(padded_queries * lanes), kBlockThreads, 0, stats,
           dout.data<T>(), out.data<T>(), lse.data<float>(), shape, lanes);
    if (suits_tensor_cores && takes_flash(shape)) {
      return flash_backward(dqkv.data<BFloat16>(), dout.data<BFloat16>(), stats, qkv.data<BFloat16>(), shape);
    }
    launch("attention_dq", dq_kernel<T, N>, warp_per_row(shape, shape.heads), kThreads,
           RowSum::shared_bytes(1, shape.head_dim), dqkv.data<T>(), dout.data<T>(), stats, qkv.data<T>(), shape);
    launch("attention_dkv", dkv_kernel<T, N>, warp_per_row(shape, shape.kv_heads), kThreads,
           RowSum::shared_bytes(2, shape.head_dim), dqkv.data<T>(), dout.data<T>(), stats, qkv.data<T>(), shape);
  });
}

}  // namespace lathe::cuda
