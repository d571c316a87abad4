// Faults that a test plants in the stand-ins, for the fast paths' self-tests to find.
#pragma once

#include <cstdint>

namespace lathe::emulator {

// The stand-ins for cuDNN and CUTLASS would hide our own kernels, so most tests have their paths turned off.
enum class Cudnn : uint8_t {
  turned_off,
  working,
  not_installed,
  ignores_the_gradient,
  fickle,
  ignores_the_window,
  doubles_max_logits
};
enum class Cutlass : uint8_t { turned_off, working, not_built, skips_single_rows };

struct Planted {
  // cuBLASLt's epilogues, by their CUBLASLT_EPILOGUE_ value.
  uint32_t declined_epilogue = 0;
  uint32_t wrong_epilogue = 0;  // is off by a tenth
  int declined_algorithm = -1;
  bool declines_tf32 = false;
  bool declines_fp8 = false;        // as on any card but Hopper
  bool reads_first_scales = false;  // for all of an fp8 factor's depth
  bool tf32_has_5_bits = false;
  bool skips_part_of_a_matrix = false;  // a result with gaps between its columns is not written
  bool mma_swaps_its_halves = false;
  unsigned skipped_block_threads = 0;  // kernels with thread blocks of this size do not run
  bool branches_skip_orgqr = false;
  bool batched_solver_skips_one = false;
  Cudnn cudnn = Cudnn::turned_off;
  Cutlass cutlass = Cutlass::turned_off;
};

inline Planted& planted() {
  static Planted faults;
  return faults;
}

}  // namespace lathe::emulator
