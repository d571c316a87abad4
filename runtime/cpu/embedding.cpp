// Embedding look-up, and its gradient.
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/matrix_copy.h"
#include "runtime/cpu/tasks.h"

namespace lathe::cpu {

void CpuDevice::embedding_forward(const Tensor& out, const Tensor& table, const Tensor& ids) {
  const int64_t width = table.size(-1);
  const MatrixView rows{Values(out), width};
  const MatrixView entries{Values(table), width};
  parallel_rows(ids.numel(), width,
                [&](int64_t i) { copy_matrix(rows.from(i, 0), entries.from(ids.data<int32_t>()[i], 0), 1, width); });
}

// Each table row belongs to one task, which adds to it in token order. So no atomics are needed, and the bits do not
// depend on the thread count.
void CpuDevice::embedding_backward(const Tensor& dtable, const Tensor& dy, const Tensor& ids) {
  const int64_t width = dtable.size(-1);
  const int64_t tokens = ids.numel();
  const MatrixView entries{Values(dtable), width};
  const int owners = thread_count();
  parallel_for(owners, [&](int64_t owner, int /*thread*/) {
    for (int64_t i = 0; i < tokens; ++i) {
      const int32_t id = ids.data<int32_t>()[i];
      if (id % owners != owner) continue;
      const MatrixView entry = entries.from(id, 0);
      sum_matrices(entry, {.parts = entry, .addend = {Values(dy) + i * width, width}}, 1, width);
    }
  });
}

}  // namespace lathe::cpu
