#include "runtime/host/for_each.h"

#include <algorithm>

#include "runtime/base/integer.h"
#include "runtime/host/parallel.h"
#include "runtime/host/simd_loop.h"

namespace lathe {
namespace {

constexpr int64_t kTile = 512;  // all operands' buffers together fit the L1 cache

template <class T>
void gather(float* out, const T* in, int64_t stride, int64_t count) {
  if (stride == 0) {
    simd_loop(count, [out, value = to_float(*in)](int64_t i) { out[i] = value; });
  } else if (stride == 1) {
    simd_loop(count, [=](int64_t i) { out[i] = to_float(in[i]); });
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = to_float(in[i * stride]);
  }
}

template <class T>
void scatter(T* out, const float* in, int64_t stride, int64_t count) {
  if (stride == 1) {
    simd_loop(count, [=](int64_t i) { store(out[i], in[i]); });
  } else {
    for (int64_t i = 0; i < count; ++i) store(out[i * stride], in[i]);
  }
}

// Elements [first, first + count), which lie in one row of the loop.
void run_tile(const LoopPlan& plan, int64_t first, int64_t count, FunctionRef<void(const LoopTile&, int64_t)> body) {
  alignas(64) float buffers[kMaxOperands][kTile];
  int64_t offsets[kMaxOperands];
  LoopTile tile{};
  for (int i = 0; i < plan.operand_count; ++i) {
    const LoopOperand& operand = plan.operands[i];
    const int64_t stride = operand.strides[plan.dims - 1];
    offsets[i] = plan.offset(i, first);
    tile.operands[i] = buffers[i];
    if (operand.dtype == DType::bf16) {
      gather(buffers[i], static_cast<const BFloat16*>(operand.data) + offsets[i], stride, count);
    } else if (stride != 1) {
      gather(buffers[i], static_cast<const float*>(operand.data) + offsets[i], stride, count);
    } else {
      tile.operands[i] = static_cast<float*>(operand.data) + offsets[i];
    }
  }
  body(tile, count);
  for (int i = 0; i < plan.operand_count; ++i) {
    const LoopOperand& operand = plan.operands[i];
    const int64_t stride = operand.strides[plan.dims - 1];
    if (!operand.written || tile.operands[i] != buffers[i]) continue;
    if (operand.dtype == DType::bf16) {
      scatter(static_cast<BFloat16*>(operand.data) + offsets[i], buffers[i], stride, count);
    } else {
      scatter(static_cast<float*>(operand.data) + offsets[i], buffers[i], stride, count);
    }
  }
}

}  // namespace

#ifdef __x86_64__
bool detail::cpu_has_avx2() {
  static const bool has_avx2 = __builtin_cpu_supports("avx2") != 0;
  return has_avx2;
}
#endif

void for_each_run(int64_t rows, int64_t cols, FunctionRef<void(int64_t row, int64_t first, int64_t count)> body) {
  const int64_t total = rows * cols;
  const int64_t each = task_elements(total);
  parallel_for(ceil_div(total, each), [&](int64_t task, int /*thread*/) {
    const int64_t end = std::min(total, (task + 1) * each);
    for (int64_t index = task * each; index < end;) {
      const int64_t col = index % cols;
      const int64_t count = std::min(cols - col, end - index);
      body(index / cols, col, count);
      index += count;
    }
  });
}

void for_each_tile(const LoopPlan& plan, FunctionRef<void(const LoopTile& tile, int64_t count)> body) {
  const int64_t cols = plan.sizes[plan.dims - 1];
  for_each_run(plan.numel / cols, cols, [&](int64_t row, int64_t first, int64_t count) {
    for (int64_t done = 0; done < count; done += kTile) {
      run_tile(plan, row * cols + first + done, std::min(kTile, count - done), body);
    }
  });
}

void for_each_element(const LoopPlan& plan, FunctionRef<void(const LoopTile& tile, int64_t count)> body) {
  float values[kMaxOperands];
  LoopTile tile{};
  for (int64_t index = 0; index < plan.numel; ++index) {
    for (int i = 0; i < plan.operand_count; ++i) {
      values[i] = load_as_float(plan.operands[i].data, plan.operands[i].dtype, plan.offset(i, index));
      tile.operands[i] = &values[i];
    }
    body(tile, 1);
    for (int i = 0; i < plan.operand_count; ++i) {
      const LoopOperand& operand = plan.operands[i];
      if (operand.written) store_from_float(operand.data, operand.dtype, plan.offset(i, index), values[i]);
    }
  }
}

}  // namespace lathe
