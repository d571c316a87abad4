// The experts' matmuls by CUTLASS's grouped kernels, which read each matmul's size and addresses on the device.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/kernels.h"

namespace lathe::cuda {

// "4.2.0, for sm_80 and sm_90a". This and run_cutlass throw InputError in a build without CUTLASS.
std::string cutlass_version();

// Kernels::grouped_matmul and grouped_outer_product, for bf16 factors whose rows are aligned to 16 bytes.
void cutlass_grouped_matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& offsets,
                            bool accumulate);
void cutlass_grouped_outer_product(const GradientTarget& out, const Tensor& a, const Tensor& b, const Tensor& offsets);

// out [m, n] = a [m, k] b [k, n]. With m = 0 there is nothing to do. k is never 0, at which the kernels hang or fault.
struct ProblemSize {
  int32_t m;
  int32_t n;
  int32_t k;
};

// One operand of every matmul. The arrays are in device memory.
struct GroupedOperand {
  void** addresses;
  int64_t* pitches;  // in elements
};

// Which factor is stored transposed. The result is bf16, except with `a`: that is a weight's gradient, in fp32.
enum class Transposed : uint8_t { neither, a, b };

struct GroupedProblems {
  int count;
  ProblemSize* sizes;  // in device memory
  GroupedOperand a, b, out;
  Transposed transposed;
  bool accumulate;
};

// Queues the best kernel that this build has for the card.
void run_cutlass(const GroupedProblems& problems);

}  // namespace lathe::cuda
