#include "dist/zero/reduced_gradients.h"

#include <algorithm>
#include <utility>

#include "runtime/base/require.h"
#include "runtime/device.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// sum = (sum if `has_value`) + terms[0] + terms[1] + ..., from left to right.
void add_in_order(const Tensor& sum, bool has_value, const std::vector<Tensor>& terms) {
  if (!has_value && terms.size() == 1) return copy_into(sum, terms[0]);
  for (size_t i = has_value ? 0 : 1; i < terms.size(); ++i)
    add_into(sum, !has_value && i == 1 ? terms[0] : sum, terms[i]);
}

}  // namespace

ReducedGradients::ReducedGradients(const RankContext& rank)
    : rank_(rank),
      buckets_(rank.layout.sequence.rbegin(), rank.layout.sequence.rend()),
      bucket_of_block_(rank.layout.blocks.size()) {
  buckets_.push_back(Registry::kResidentBlock);
  for (int bucket = 0; bucket < std::ssize(buckets_); ++bucket) bucket_of_block_[buckets_[bucket]] = bucket;

  const BlockLayout& layout = rank.layout;
  const bool sharded = rank.plan.reduces_each_round();
  kept_ = Tensor::zeros(rank.device, {sharded ? layout.owned_sizes[rank.owner()] : layout.total_size});
  for (int slot = 0; slot < BlockLayout::kSlots; ++slot) {
    if (sharded) slots_[slot].memory = Tensor::zeros(rank.device, {layout.slot_sizes[slot]});
    if (uses_library_reduce()) continue;
    slots_[slot].inbox =
        Tensor::empty(rank.device, {(rank.world.size() - 1) * layout.summed_sizes[rank.world.rank()][slot]});
  }
}

Tensor ReducedGradients::memory_of(int block) const {
  return rank_.plan.reduces_each_round() ? slots_[rank_.layout.blocks[block].slot].memory
                                         : rank_.block_in(kept_, block);
}

Tensor ReducedGradients::owned(int assignment) const {
  if (rank_.plan.reduces_each_round()) return rank_.owned_in(kept_, assignment);
  return rank_.assignment_in(memory_of(rank_.block_of(rank_.plan.assignments[assignment])), assignment);
}

Tensor ReducedGradients::local_part(const ReduceRange& range) const {
  const Tensor block = memory_of(rank_.block_of(rank_.plan.assignments[range.assignment]));
  return RankContext::part(rank_.assignment_in(block, range.assignment), range.begin, range.count);
}

Tensor ReducedGradients::sum_of(const ReduceRange& range) const {
  return RankContext::part(owned(range.assignment), range.begin, range.count);
}

void ReducedGradients::begin_round(int64_t round, int64_t micro_batches) {
  const int64_t world = rank_.world.size();
  const int64_t left = micro_batches - round * world;
  const bool each_round = rank_.plan.reduces_each_round();
  const bool continues_in_place = has_sums_ && !each_round;  // then even an idle rank has something to add
  const int64_t with_gradient = each_round ? left : micro_batches;
  round_ = {.sends = each_round || left <= world,
            .senders = static_cast<int>(continues_in_place ? world : std::min(world, with_gradient)),
            .adds = each_round && (round > 0 || has_sums_)};
  if (continues_in_place && round == 0) keep_only_own_sums();
  if (each_round || round == 0) written_.assign(rank_.registry.buffers().size(), continues_in_place);
  ready_.assign(written_.size(), false);
  next_bucket_ = 0;
  in_round_ = true;
}

// What this rank has already sent must not be counted again.
void ReducedGradients::keep_only_own_sums() {
  for (const BlockLayout::Block& block : rank_.layout.blocks) {
    for (const ReduceRange& range : block.ranges) {
      if (range.root != rank_.world.rank()) fill(local_part(range), 0);
    }
  }
}

// Later blocks are finished now, even if this rank left some of their weights unused. Sending them here keeps their
// place among stage 3's gathers the same on all ranks.
void ReducedGradients::backward_reaches(int block) {
  if (in_round_ && rank_.layout.blocks[block].position >= 0) send_buckets_before(bucket_of_block_[block]);
}

GradientTarget ReducedGradients::gradient(int buffer) {
  const int block = rank_.block_of(buffer);
  const int bucket = bucket_of_block_[block];
  LATHE_REQUIRE(in_round_, "with sharded weights, run backward passes through DataParallel::backward");
  LATHE_REQUIRE(bucket >= next_bucket_,
                "block {} gets a gradient after it was sent; run blocks in the order they were declared, and declare "
                "shared weights in the resident block",
                rank_.registry.blocks()[block].name);
  if (rank_.plan.reduces_each_round()) {
    // The slot's last user may have weights that went unused, and so never became ready.
    if (block != Registry::kResidentBlock) send_buckets_before(bucket - 1);
    finish_bucket(slot_of(block));
  }
  const bool accumulate = written_[buffer];
  written_[buffer] = true;
  return {rank_.buffer_in(memory_of(block), buffer), accumulate};
}

bool ReducedGradients::is_ready(int block) const {
  const std::vector<int>& buffers = rank_.registry.blocks()[block].buffers;
  return std::all_of(buffers.begin(), buffers.end(), [&](int buffer) { return ready_[buffer]; });
}

void ReducedGradients::gradient_ready(int buffer) {
  ready_[buffer] = true;
  while (round_.sends && next_bucket_ < std::ssize(buckets_) && is_ready(buckets_[next_bucket_])) send_next_bucket();
}

void ReducedGradients::end_round() {
  send_buckets_before(std::ssize(buckets_));
  in_round_ = false;
}

// Whether or not they are ready.
void ReducedGradients::send_buckets_before(int64_t bucket) {
  while (round_.sends && next_bucket_ < bucket) send_next_bucket();
}

void ReducedGradients::send_next_bucket() {
  const int block = buckets_[next_bucket_++];
  const std::vector<ReduceRange>& ranges = rank_.layout.blocks[block].ranges;
  if (ranges.empty()) return;
  Slot& slot = slot_of(block);
  finish_bucket(slot);

  const bool is_sender = rank_.world.rank() < round_.senders;
  for (const int buffer : rank_.registry.blocks()[block].buffers) {
    const bool is_zero = is_sender ? !written_[buffer] : uses_library_reduce();
    if (is_zero) fill(rank_.buffer_in(memory_of(block), buffer), 0);
  }
  slot.block = block;
  slot.round = round_;
  if (uses_library_reduce()) {
    std::vector<Message> parts;
    parts.reserve(ranges.size());
    for (const ReduceRange& range : ranges) parts.push_back({range.root, local_part(range)});
    slot.transfer = rank_.world.reduce(parts);
  } else {
    slot.transfer = start_exchange(block, slot.inbox);
  }
}

// The inbox fills range by range, and within a range by rank.
std::unique_ptr<Transfer> ReducedGradients::start_exchange(int block, const Tensor& inbox) {
  const int me = rank_.world.rank();
  std::vector<Message> sends;
  std::vector<Message> receives;
  int64_t used = 0;
  for (const ReduceRange& range : rank_.layout.blocks[block].ranges) {
    if (range.root != me && me < round_.senders) sends.push_back({range.root, local_part(range)});
    for (int sender = 0; range.root == me && sender < round_.senders; ++sender) {
      if (sender == me) continue;
      receives.push_back({sender, RankContext::part(inbox, used, range.count)});
      used += range.count;
    }
  }
  return rank_.world.exchange(sends, receives);
}

void ReducedGradients::finish_bucket(Slot& slot) {
  if (!slot.transfer) return;
  slot.transfer->wait();
  slot.transfer.reset();

  const int me = rank_.world.rank();
  const bool in_place = !rank_.plan.reduces_each_round();  // this rank's own part is already in the sum
  int64_t used = 0;
  for (const ReduceRange& range : rank_.layout.blocks[slot.block].ranges) {
    if (range.root != me) continue;
    if (uses_library_reduce()) {
      if (!in_place) add_in_order(sum_of(range), slot.round.adds, {local_part(range)});
      continue;
    }
    std::vector<Tensor> terms;
    for (int sender = 0; sender < slot.round.senders; ++sender) {
      if (sender != me) {
        terms.push_back(RankContext::part(slot.inbox, used, range.count));
        used += range.count;
      } else if (!in_place) {
        terms.push_back(local_part(range));
      }
    }
    add_in_order(sum_of(range), in_place ? me < slot.round.senders : slot.round.adds, terms);
  }
}

void ReducedGradients::finish_step() {
  for (Slot& slot : slots_) finish_bucket(slot);
  has_sums_ = true;
  if (rank_.plan.replicas == 1) return;
  std::vector<Message> parts;
  for (const BlockLayout::Block& block : rank_.layout.blocks) {
    for (const ReduceRange& range : block.ranges) {
      if (range.root % rank_.plan.shard_size == rank_.owner()) parts.push_back({range.root, sum_of(range)});
    }
  }
  rank_.world.broadcast(parts, rank_.replica_group())->wait();
}

void ReducedGradients::hand_over() {
  if (!std::exchange(has_sums_, false) && kept_.numel() > 0) rank_.device.zero(kept_.raw(), kept_.bytes());
}

}  // namespace lathe
