#include "optim/segment.h"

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

      const int64_t groups = next.size / next.group_size;
      next.first_element += next.size;
      next.first_quant_block += ceil_div(next.size, kQuantBlock);
      next.first_chunk += ceil_div(next.size, kChunk);
      next.first_group += groups;
      next.first_group_chunk += groups * next.chunks_per_group();
    }
  }
  memory_ = Tensor::empty(device, {std::ssize(host_), sizeof(Segment)}, DType::u8);
  if (!host_.empty()) device.upload(memory_.raw(), host_.data(), memory_.bytes());
  segments_ = {memory_.data<Segment>(), std::ssize(host_), next.first_chunk, next.first_group, next.first_group_chunk};
}

}  // namespace lathe
