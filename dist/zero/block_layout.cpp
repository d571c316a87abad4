#include "dist/zero/block_layout.h"

#include <algorithm>

#include "runtime/base/integer.h"
#include "runtime/local_store.h"

namespace lathe {
namespace {

constexpr int64_t kSmallestRange = 4096;  // shorter messages are not worth sending apart

void add_ranges(std::vector<ReduceRange>& ranges, const ShardPlan& plan, int index) {
  const Assignment& assignment = plan.assignments[index];
  const int64_t size = round_up(ceil_div(assignment.count, plan.replicas), kSmallestRange);
  for (int64_t begin = 0, replica = index; begin < assignment.count; begin += size, ++replica) {
    const auto root = static_cast<int>(replica % plan.replicas * plan.shard_size + assignment.owner);
    ranges.push_back({index, begin, std::min(size, assignment.count - begin), root});
  }
}

}  // namespace

BlockLayout::BlockLayout(const Registry& registry, const ShardPlan& plan)
    : blocks(registry.blocks().size()),
      buffer_offsets(registry.buffers().size()),
      owned_sizes(plan.shard_size),
      summed_sizes(plan.world_size()) {
  for (int index = 0; index < std::ssize(blocks); ++index) {
    Block& block = blocks[index];
    for (const int buffer : registry.blocks()[index].buffers) {
      buffer_offsets[buffer] = block.size;
      block.size += round_up(registry.buffers()[buffer].shape.numel(), kBufferAlignment);
    }
    block.start = total_size;
    total_size += block.size;
    if (index != Registry::kResidentBlock && block.size > 0) {
      block.position = static_cast<int>(sequence.size());
      block.staging = block.position % 2;
      sequence.push_back(index);
    }
    staging_sizes[block.staging] = std::max(staging_sizes[block.staging], block.size);
  }

  for (int index = 0; index < std::ssize(plan.assignments); ++index) {
    const Assignment& assignment = plan.assignments[index];
    const ParamInfo& param = registry.params()[assignment.param];
    const int block = registry.buffers()[param.buffer].block;
    blocks[block].assignments.push_back(index);
    if (!assignment.frozen) add_ranges(blocks[block].ranges, plan, index);
    places.push_back(
        {block, buffer_offsets[param.buffer] + param.offset + assignment.first, owned_sizes[assignment.owner]});
    owned_sizes[assignment.owner] += round_up(assignment.count, kBufferAlignment);
  }

  for (const Block& block : blocks) {
    std::vector<int64_t> summed(plan.world_size());
    for (const ReduceRange& range : block.ranges) {
      summed[range.root] += range.count;
      summed_sizes[range.root][block.staging] = std::max(summed_sizes[range.root][block.staging], summed[range.root]);
    }
  }
}

}  // namespace lathe
