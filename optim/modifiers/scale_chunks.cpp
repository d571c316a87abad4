#include "optim/modifiers/scale_chunks.h"

#include "runtime/for_each.h"

namespace lathe {
namespace {

struct ScaleChunks {
  const ScaledChunk* chunks;
  RandomStream noise;
  bool record_change;

  LATHE_HOST_DEVICE void operator()(int64_t index, int64_t offset) const {
    const Chunk& chunk = chunks[index].chunk;
    if (offset >= chunk.count) return;
    const Segment& segment = *chunk.segment;
    const int64_t i = chunk.begin + offset;
    const float before = segment.weight(i);
    const float after = before * chunks[index].factor;
    if (segment.master != nullptr) segment.master[i] = after;
    if (segment.rounded != nullptr) segment.rounded[i] = segment.round_weight(after, i, noise.fork(segment.name_hash));
    if (record_change) segment.grad[i] += after - before;
  }
};

}  // namespace

void scale_chunks(Device& device, const std::vector<ScaledChunk>& chunks, const Step& step) {
  if (chunks.empty()) return;
  const auto count = static_cast<int64_t>(chunks.size());
  const Tensor table = Tensor::empty(device, {count, sizeof(ScaledChunk)}, DType::u8);
  device.upload(table.raw(), chunks.data(), table.bytes());
  for_each_index(device, count, kChunk,
                 ScaleChunks{table.data<ScaledChunk>(), step.rounding("scaled weights"), step.metrics != nullptr});
}

}  // namespace lathe
