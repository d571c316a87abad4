// A stand-in for CUTLASS's grouped kernels: plain loops over the arrays that our kernel has filled. It checks the
// arrays against CUTLASS's rules, but cannot test how we call the templates.
#include "runtime/cuda/matmul/cutlass.h"
#include "runtime/base/error.h"
#include "tests/emulator/gpu.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/planted.h"

namespace lathe::cuda {
namespace {

using emulator::Cutlass;
using emulator::fault;
using emulator::planted;

struct Matrix {
  void* data;
  int64_t pitch;
  DType type;
  bool is_transposed;

  Matrix(const GroupedOperand& operand, int problem, int64_t rows, int64_t cols, DType dtype, bool transposed)
      : data(operand.addresses[problem]), pitch(operand.pitches[problem]), type(dtype), is_transposed(transposed) {
    const int64_t line = transposed ? rows : cols;
    if ((reinterpret_cast<int64_t>(data) | pitch * size_of(type) | line * size_of(type)) % 16 != 0 || pitch < line) {
      fault("CUTLASS: rows that overlap or are not aligned to 16 bytes");
    }
    if (!emulator::is_device_memory(data, (at(rows - 1, cols - 1) + 1) * size_of(type))) {
      fault("CUTLASS: a matrix outside device memory");
    }
  }

  int64_t at(int64_t row, int64_t col) const { return is_transposed ? col * pitch + row : row * pitch + col; }
  float operator()(int64_t row, int64_t col) const { return load_as_float(data, type, at(row, col)); }
};

void multiply(const GroupedProblems& problems, int i) {
  const auto [m, n, k] = problems.sizes[i];
  if (k < 1) fault("CUTLASS: a depth of 0");
  if (m == 0 || (m == 1 && planted().cutlass == Cutlass::skips_single_rows)) return;
  const bool is_gradient = problems.transposed == Transposed::a;
  const Matrix a(problems.a, i, m, k, DType::bf16, is_gradient);
  const Matrix b(problems.b, i, k, n, DType::bf16, problems.transposed == Transposed::b);
  const Matrix out(problems.out, i, m, n, is_gradient ? DType::f32 : DType::bf16, false);
  for (int row = 0; row < m; ++row) {
    for (int col = 0; col < n; ++col) {
      float sum = 0;
      for (int j = 0; j < k; ++j) sum += a(row, j) * b(j, col);
      store_from_float(out.data, out.type, out.at(row, col), problems.accumulate ? sum + out(row, col) : sum);
    }
  }
}

}  // namespace

std::string cutlass_version() {
  if (planted().cutlass == Cutlass::not_built) throw InputError("this build lacks CUTLASS");
  return "0.0.0";
}

void run_cutlass(const GroupedProblems& problems) {
  cutlass_version();
  ++emulator::counters().launches;
  ++emulator::counters().cutlass_calls;
  const emulator::DeviceAccess access;
  for (int i = 0; i < problems.count; ++i) multiply(problems, i);
}

}  // namespace lathe::cuda
