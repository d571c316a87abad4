// Emulates the shuffle, ldmatrix, mma and cp.async instructions, with the layouts in the PTX manual.
#include <cstring>
#include <utility>

#include "tests/emulator/device_code.h"
#include "tests/emulator/gpu.h"
#include "tests/emulator/planted.h"

namespace lathe::emulator {
namespace {

constexpr int kRowBytes = 16;

bool is_row_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % kRowBytes == 0; }

void check_shared_row(const void* row) {
  if (!is_row_aligned(row)) fault("a misaligned row in shared memory");
  if (!is_dynamic_shared_memory(row, kRowBytes)) fault("a row outside the dynamic shared memory");
}

struct Shuffle {
  uint64_t value;
  int source_lane;
  uint64_t result;
};

void run_shuffle(void* const (&operands)[kLanes]) {
  for (void* operand : operands) {
    auto& lane = *static_cast<Shuffle*>(operand);
    lane.result = static_cast<Shuffle*>(operands[lane.source_lane % kLanes])->value;
  }
}

struct LoadTiles {
  uint32_t* out;
  const void* row;
};

template <bool Transposed>
void run_load_tiles(void* const (&operands)[kLanes]) {
  uint16_t rows[kLanes][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const void* row = static_cast<LoadTiles*>(operands[lane])->row;
    check_shared_row(row);
    std::memcpy(rows[lane], row, kRowBytes);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const int group = lane / 4;
    const int pair = lane % 4 * 2;
    for (int tile = 0; tile < 4; ++tile) {
      const auto element = [&](int i) -> uint32_t {
        return Transposed ? rows[8 * tile + pair + i][group] : rows[8 * tile + group][pair + i];
      };
      static_cast<LoadTiles*>(operands[lane])->out[tile] = element(0) | element(1) << 16;
    }
  }
}

struct Mma {
  float* c;
  const uint32_t* a;
  uint32_t b[2];
};

void unpack(float* pair, uint32_t bits) {
  pair[0] = float_from_bits(bits << 16);
  pair[1] = float_from_bits(bits & 0xffff0000U);
}

void run_mma(void* const (&operands)[kLanes]) {
  ++counters().mma_instructions;
  float a[16][16];  // [m][k]
  float b[8][16];   // [n][k]
  for (int lane = 0; lane < kLanes; ++lane) {
    const Mma& own = *static_cast<Mma*>(operands[lane]);
    for (int i = 0; i < 4; ++i) unpack(&a[lane / 4 + i % 2 * 8][lane % 4 * 2 + i / 2 * 8], own.a[i]);
    for (int i = 0; i < 2; ++i) unpack(&b[lane / 4][lane % 4 * 2 + i * 8], own.b[i]);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int k = 0; k < 16; ++k) sum += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
      static_cast<Mma*>(operands[lane])->c[i] += sum;
    }
  }
}

}  // namespace

void warp_barrier() {
  join_warp([](void* const(&)[kLanes]) {}, nullptr);
}

uint64_t shuffle(unsigned mask, uint64_t value, int source_lane) {
  if (mask != 0xffffffffU) fault("the emulator has shuffles over whole warps only");
  Shuffle own{value, source_lane, 0};
  join_warp(run_shuffle, &own);
  return own.result;
}

}  // namespace lathe::emulator

namespace lathe::cuda {

using namespace emulator;

// The copy may land at any time up to the wait, so until then its destination holds NaN: neither the old nor the new.
void copy_async(void* shared, const void* global, bool valid) {
  check_shared_row(shared);
  if (!is_row_aligned(global)) fault("a misaligned asynchronous copy");
  if (!is_device_memory(global, kRowBytes)) fault("an asynchronous copy from outside device memory");
  ++counters().async_copies;
  std::memset(shared, 0xff, kRowBytes);
  async_copies().push_back({shared, valid ? global : nullptr});
}

void wait_for_copies() {
  constexpr char kZeros[kRowBytes] = {};
  for (const AsyncCopy& copy : async_copies()) {
    std::memcpy(copy.shared, copy.global != nullptr ? copy.global : kZeros, kRowBytes);
  }
  async_copies().clear();
}

void load_tiles(uint32_t (&out)[4], const void* row) {
  LoadTiles own{out, row};
  join_warp(run_load_tiles<false>, &own);
}

void load_tiles_transposed(uint32_t (&out)[4], const void* row) {
  LoadTiles own{out, row};
  join_warp(run_load_tiles<true>, &own);
}

void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if (planted().mma_swaps_its_halves) std::swap(b0, b1);
  Mma own{c, a, {b0, b1}};
  join_warp(run_mma, &own);
}

}  // namespace lathe::cuda
