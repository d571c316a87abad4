// A row is cut into blocks. A thread for each block finds its log-sum, and then one for each row picks a block, and a
// token in it.
#include "runtime/draw_targets.h"

#include <cmath>

#include "runtime/base/integer.h"
#include "runtime/element_math.h"
#include "runtime/for_each.h"

namespace lathe {
namespace {

constexpr int64_t kBlock = 256;

struct Blocks {
  const void* logits;
  DType type;
  int64_t pitch;
  int64_t vocab;
  LogitCap cap;
  int64_t count;
  float* log_sums;  // [N, count]

  LATHE_HOST_DEVICE float logit(int64_t row, int64_t token) const {
    return Capped{cap}.value(load_as_float(logits, type, row * pitch + token));
  }
  LATHE_HOST_DEVICE int64_t end_of(int64_t block) const { return block + 1 < count ? (block + 1) * kBlock : vocab; }
};

struct SumBlock : Blocks {
  LATHE_HOST_DEVICE void operator()(int64_t row, int64_t block) const {
    float top = -INFINITY;
    for (int64_t v = block * kBlock; v < end_of(block); ++v) top = fmaxf(top, logit(row, v));
    float sum = 0;
    for (int64_t v = block * kBlock; v < end_of(block); ++v) sum += expf(logit(row, v) - top);
    log_sums[row * count + block] = top + logf(sum);
  }
};

struct Draw : Blocks {
  const float* draws;
  int32_t* targets;

  LATHE_HOST_DEVICE void operator()(int64_t /*unused*/, int64_t row) const {
    const float* sums = log_sums + row * count;
    float top = -INFINITY;
    for (int64_t block = 0; block < count; ++block) top = fmaxf(top, sums[block]);
    float total = 0;
    for (int64_t block = 0; block < count; ++block) total += expf(sums[block] - top);

    float left = draws[row] * total;
    int64_t block = 0;
    for (; block + 1 < count && left >= expf(sums[block] - top); ++block) left -= expf(sums[block] - top);
    int64_t token = block * kBlock;
    for (; token + 1 < end_of(block); ++token) {
      left -= expf(logit(row, token) - top);
      if (left < 0) break;
    }
    targets[row] = static_cast<int32_t>(token);
  }
};

}  // namespace

void draw_targets(const CrossEntropy& args, const Tensor& draws) {
  const Tensor& logits = args.logits;
  Device& device = logits.device();
  const Tensor log_sums = Tensor::empty(device, {logits.size(0), ceil_div(args.vocab, kBlock)});
  const Blocks blocks{logits.raw(), logits.dtype(),   logits.size(1),        args.vocab,
                      args.cap,     log_sums.size(1), log_sums.data<float>()};
  for_each_index(device, logits.size(0), blocks.count, SumBlock{blocks});
  for_each_index(device, 1, logits.size(0), Draw{blocks, draws.data<float>(), args.targets.data<int32_t>()});
}

}  // namespace lathe
