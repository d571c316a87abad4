#include "optim/segment.h"

#include <utility>

#include "optim/state/slot.h"
#include "runtime/device.h"

namespace lathe {

SegmentTable::SegmentTable(Device& device, const std::vector<TrainedShard>& shards,
                           const std::function<int64_t(const ParamInfo&)>& group_size) {
  Segment next{};
  for (const TrainedShard& shard : shards) {
    next.size = shard.segment_size();
    next.unit_size = shard.info->unit_size();
    next.begin = shard.begin();
    next.update = shard.update;
    next.cols = static_cast<float>(shard.info->cols());
    next.param = shard.param;
    next.name_hash = hash_name(shard.info->name);
    next.whole_group_size = group_size ? group_size(*shard.info) : next.unit_size;
    next.group_size = std::min(next.whole_group_size, next.size);
    for (int64_t offset = 0; offset < shard.size(); offset += next.size) {
      next.master = shard.master ? shard.master.data<float>() + offset : nullptr;
      next.rounded = shard.rounded ? shard.rounded.data<BFloat16>() + offset : nullptr;
      next.grad = shard.grad.data<float>() + offset;
      next.unit = (shard.first + offset) / next.unit_size;
      host_.push_back(next);
    }
  }
  upload(device);
}

SegmentTable::SegmentTable(const SegmentTable& whole, int64_t first, int64_t count)
    : host_(whole.host_.begin() + first, whole.host_.begin() + first + count) {
  upload(whole.device());
}

// Fills in the running totals first.
void SegmentTable::upload(Device& device) {
  int64_t elements = 0;
  int64_t quant_blocks = 0;
  for (Segment& segment : host_) {
    const int64_t groups = segment.size / segment.group_size;
    const auto take = [](int64_t& total, int64_t more) { return std::exchange(total, total + more); };
    segment.first_element = take(elements, segment.size);
    segment.first_quant_block = take(quant_blocks, ceil_div(segment.size, kQuantBlock));
    segment.first_chunk = take(segments_.chunks, ceil_div(segment.size, kChunk));
    segment.first_group = take(segments_.groups, groups);
    segment.first_group_chunk = take(segments_.group_chunks, groups * segment.chunks_per_group());
  }
  memory_ = Tensor::empty(device, {std::ssize(host_), sizeof(Segment)}, DType::u8);
  if (!host_.empty()) device.upload(memory_.raw(), host_.data(), memory_.bytes());
  segments_.table = memory_.data<Segment>();
  segments_.count = std::ssize(host_);
}

}  // namespace lathe
