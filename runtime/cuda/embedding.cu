// The backward pass adds many rows into few, in a fixed order and without atomics. It sorts the tokens by id, and cuts
// the sorted list into chunks of equal length, so that many threads share the work of a frequent id:
//
//   sorted ids   3 3 5 7 | 7 7 7 7 | 7 7 8 9
//
// The chunk in which an id first appears adds its sum for that id to the table. Later chunks write their sums for it to
// `carries`, and a second kernel adds those.
#include <algorithm>

#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/for_each.cuh"

namespace lathe::cuda {
namespace {

constexpr int kSliceTokens = 8192;  // sorted together; slices are added one after another
constexpr int kChunkTokens = 16;

template <class T, int N>
struct Gather {
  T* out;
  const T* table;
  const int32_t* ids;
  int64_t width;

  __device__ void operator()(int64_t token, int64_t vector) const {
    store_vector(out + token * width + vector * N, load_vector<N>(table + ids[token] * width + vector * N));
  }
};

struct SortedToken {
  int32_t id;
  int32_t position;  // in its slice
};

// A stable sort of each slice: every token counts those that belong before it. That is quadratic, but within a
// slice it is little work, and all of it parallel.
__global__ void __launch_bounds__(kBlockThreads) sort_kernel(SortedToken* sorted, const int32_t* ids, int64_t tokens) {
  __shared__ int32_t slice[kSliceTokens];
  const int64_t first = grid_thread() / kSliceTokens * kSliceTokens;
  const int count = static_cast<int>(smaller<int64_t>(kSliceTokens, tokens - first));
  for (int i = block_thread(); i < count; i += kBlockThreads) slice[i] = ids[first + i];
  __syncthreads();
  const int position = static_cast<int>(grid_thread() - first);
  if (position >= count) return;
  const int32_t id = slice[position];
  int rank = 0;
  for (int i = 0; i < count; ++i) rank += slice[i] < (i < position ? id + 1 : id) ? 1 : 0;
  sorted[first + rank] = {id, position};
}

// One sorted slice. The functors below run once per chunk and vector of N columns.
struct Slice {
  float* dtable;
  float* carries;  // [chunks, width]
  const SortedToken* sorted;
  int64_t count;
  int64_t width;

  __device__ int32_t first_id(int64_t chunk) const { return sorted[chunk * kChunkTokens].id; }
  // Whether the chunk's first id also ends the previous chunk.
  __device__ bool has_carry(int64_t chunk) const {
    return chunk > 0 && sorted[chunk * kChunkTokens - 1].id == first_id(chunk);
  }

  template <int N>
  __device__ void add_to_table(int32_t id, int64_t col, Floats<N> sum) const {
    add_to(sum, load_vector<N>(dtable + id * width + col));
    store_vector(dtable + id * width + col, sum);
  }
};

template <class T, int N>
struct AddChunks : Slice {
  const T* dy;

  __device__ void operator()(int64_t chunk, int64_t vector) const {
    const int64_t col = vector * N;
    const int64_t end = smaller((chunk + 1) * kChunkTokens, count);
    bool is_carry = has_carry(chunk);
    for (int64_t i = chunk * kChunkTokens; i < end; is_carry = false) {
      const int32_t id = sorted[i].id;
      Floats<N> sum{};
      for (; i < end && sorted[i].id == id; ++i) add_to(sum, load_vector<N>(dy + sorted[i].position * width + col));
      if (is_carry) {
        store_vector(carries + chunk * width + col, sum);
      } else {
        add_to_table(id, col, sum);
      }
    }
  }
};

// The first chunk that has a carry for an id adds up all carries for that id.
template <int N>
struct AddCarries : Slice {
  __device__ void operator()(int64_t chunk, int64_t vector) const {
    const int32_t id = first_id(chunk);
    if (!has_carry(chunk) || (has_carry(chunk - 1) && first_id(chunk - 1) == id)) return;
    Floats<N> sum{};
    for (; chunk * kChunkTokens < count && first_id(chunk) == id; ++chunk) {
      add_to(sum, load_vector<N>(carries + chunk * width + vector * N));
    }
    add_to_table(id, vector * N, sum);
  }
};

}  // namespace

void CudaDevice::embedding_forward(const Tensor& out, const Tensor& table, const Tensor& ids) {
  const int64_t width = table.size(-1);
  dispatch(out.dtype(), fits_vectors(out.dtype(), {out.raw(), table.raw()}, {width}), [&]<class T, int N>() {
    for_each_index(ids.numel(), width / N, Gather<T, N>{out.data<T>(), table.data<T>(), ids.data<int32_t>(), width});
  });
}

void CudaDevice::embedding_backward(const Tensor& dtable, const Tensor& dy, const Tensor& ids) {
  const int64_t tokens = ids.numel();
  const int64_t width = dtable.size(-1);
  const Tensor sorted = Tensor::empty(*this, {tokens, 2}, DType::i32);
  const Tensor carries = Tensor::empty(*this, {ceil_div(std::min<int64_t>(tokens, kSliceTokens), kChunkTokens), width});
  launch("embedding_sort", sort_kernel, grid_for(tokens), kBlockThreads, 0, sorted.data<SortedToken>(),
         ids.data<int32_t>(), tokens);
  dispatch(dy.dtype(), fits_vectors(dy.dtype(), {dy.raw(), dtable.raw()}, {width}), [&]<class T, int N>() {
    for (int64_t first = 0; first < tokens; first += kSliceTokens) {
      const Slice slice{dtable.data<float>(), carries.data<float>(), sorted.data<SortedToken>() + first,
                        std::min<int64_t>(kSliceTokens, tokens - first), width};
      const int64_t chunks = ceil_div(slice.count, kChunkTokens);
      for_each_index(chunks, width / N, AddChunks<T, N>{slice, dy.data<T>() + first * width});
      for_each_index(chunks, width / N, AddCarries<N>{slice});
    }
  });
}

}  // namespace lathe::cuda
