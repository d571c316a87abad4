// Floating-point addition is not associative. In reproducible mode the sum is always ((g0 + g1) + g2) + ... over the
// micro-batches, so its bits do not depend on the number of ranks.
#include <utility>

#include "dist/zero/reduce.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// The first term may be `out` itself.
struct OrderedSum {
  Tensor out;
  std::vector<Tensor> terms;

  void add_up() const {
    if (terms.size() == 1 && terms[0].raw() != out.raw()) copy_into(out, terms[0]);
    for (size_t i = 1; i < terms.size(); ++i) add_into(out, i == 1 ? terms[0] : out, terms[i]);
  }
};

}  // namespace

PendingSum reduce_in_rank_order(Communicator& world, const BlockGradients& gradients, const Tensor& inbox) {
  const int me = world.rank();
  const bool is_sender = me < gradients.senders;
  std::vector<Message> sends;
  std::vector<Message> receives;
  std::vector<OrderedSum> sums;
  int64_t used = 0;  // of the inbox
  for (const auto& [root, mine, sum] : gradients.ranges) {
    if (root != me) {
      if (is_sender) sends.push_back({root, mine});
      continue;
    }
    std::vector<Tensor> terms;
    if (gradients.in_place ? is_sender : gradients.adds) terms.push_back(sum);
    for (int sender = 0; sender < gradients.senders; ++sender) {
      if (sender != me) {
        terms.push_back(inbox.sliced(0, used, used + mine.numel()));
        receives.push_back({sender, terms.back()});
        used += mine.numel();
      } else if (!gradients.in_place) {
        terms.push_back(mine);
      }
    }
    sums.push_back({sum, std::move(terms)});
  }

  return [transfer = std::shared_ptr(world.exchange(sends, receives)), pending = std::move(sums)] {
    transfer->wait();
    for (const OrderedSum& sum : pending) sum.add_up();
  };
}

}  // namespace lathe
