#include "dist/zero/reduce.h"

#include <utility>

#include "runtime/tensor_math.h"

namespace lathe {

PendingSum reduce(Communicator& world, BlockGradients gradients) {
  std::vector<Message> messages;
  messages.reserve(gradients.ranges.size());
  for (const BlockGradients::Range& range : gradients.ranges) messages.push_back({range.root, range.mine});

  return [transfer = std::shared_ptr(world.reduce(messages)), sent = std::move(gradients)] {
    transfer->wait();  // on the root, `mine` now holds the total
    for (const auto& [root, mine, sum] : sent.ranges) {
      if (sum && !sent.in_place) sent.adds ? add_into(sum, sum, mine) : copy_into(sum, mine);
    }
  };
}

}  // namespace lathe
