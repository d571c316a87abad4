// The code that only nvcc can compile: starting a kernel, dynamic shared memory and inline PTX. The tests' emulator has
// its own version of each function, in tests/emulator/device_code.h.
#pragma once

#ifndef LATHE_CUDA_ON_HOST

#include <cstdint>
#include <cstring>

#define LATHE_UNROLL _Pragma("unroll")
#define LATHE_NO_UNROLL _Pragma("unroll 1")

namespace lathe::cuda {

template <class... Params>
cudaError_t start_kernel(void (*kernel)(Params...), const cudaLaunchConfig_t& config, Params&... args) {
  void* addresses[] = {&args..., nullptr};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), config.gridDim, config.blockDim, addresses,
                          config.dynamicSmemBytes, config.stream);
}

// The `shared_bytes` of the launch, aligned to 16 bytes.
template <class T>
__device__ T* dynamic_shared() {
  extern __shared__ uint4 dynamic_shared_memory[];
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

// Two values rounded to bf16 (to nearest, ties to even), in memory order.
__device__ inline uint32_t pack_bf16(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// Writes 4, 8 or 16 aligned bytes to global memory at once. The compiler often splits a plain assignment into parts.
template <class Pack>
__device__ void store_whole(void* destination, const Pack& pack) {
  uint32_t words[sizeof(Pack) / 4];
  memcpy(words, &pack, sizeof pack);
  const size_t address = __cvta_generic_to_global(destination);
  if constexpr (sizeof(Pack) == 4) {
    asm volatile("st.global.b32 [%0], %1;" : : "l"(address), "r"(words[0]) : "memory");
  } else if constexpr (sizeof(Pack) == 8) {
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" : : "l"(address), "r"(words[0]), "r"(words[1]) : "memory");
  } else {
    static_assert(sizeof(Pack) == 16);
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }
}

// 2^x in one instruction: good to 2 ulp, with subnormal results flushed to zero.
__device__ inline float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a copy of 16 aligned bytes from global to shared memory; unless `valid`, it writes zeros and reads nothing.
__device__ inline void copy_async(void* shared, const void* global, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)), "r"(valid ? 16 : 0)
               : "memory");
}

// Waits for this thread's copies. Other threads see them after the next barrier.
__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// The warp loads four 8 x 8 bf16 tiles from shared memory. Lane 8i + r names row r of tile i. With g = lane / 4 and
// t = lane % 4, out[i] receives elements (g, 2t) and (g, 2t + 1) of tile i.
__device__ inline void load_tiles(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

// The same, but out[i] receives elements (2t, g) and (2t + 1, g).
__device__ inline void load_tiles_transposed(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

// The warp computes c[16, 8] += a[16, 16] b[16, 8] on the tensor cores, from bf16 pairs into fp32. A lane holds
//   a: (g, 2t..), (g + 8, 2t..), (g, 2t + 8..), (g + 8, 2t + 8..)
//   b: (2t.., g), (2t + 8.., g)
//   c: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
__device__ inline void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace lathe::cuda

#endif
