#include "apps/train/memory.h"

#include <algorithm>

#include "model/cost.h"
#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/cudnn_shape.h"
#include "runtime/workspace.h"

namespace lathe {
namespace {

// Inputs and targets as int32: on the device, in the batch being used, and in the one being read.
constexpr int64_t kBytesPerBatchToken = 24;

class Estimate {
 public:
  Estimate(const RunConfig& config, const std::vector<RankCost>& costs, const std::vector<int>& ranks,
           const Device& device, DType type, const std::vector<int64_t>& update_scratch)
      : config_(config),
        device_(device.kind()),
        has_workspace_(device.has_attention_workspace() && cuda::has_cudnn_backward(config.model.head_layout())),
        type_(type),
        world_size_(static_cast<int>(costs.size())),
        ranks_(std::ssize(ranks)) {
    for (const int rank : ranks) {
      weights_ += costs[rank].param_bytes + costs[rank].grad_bytes;
      state_ += costs[rank].state_bytes;
      if (!update_scratch.empty()) scratch_ += update_scratch[rank % update_scratch.size()];
    }
  }

  // When memory is short, the allocator hands the activations' memory back before the update asks for its own.
  bool fits(int64_t available, int64_t micro_batch_size, bool recompute) const {
    return weights_ <= available && state_ <= available &&
           std::max(activations(micro_batch_size, recompute) - scratch_, scratch_) <= available - weights_ - state_;
  }

  std::string breakdown() const {
    return fmt::format("{} of weights and gradients, {} of optimizer state and about {} of activations{}",
                       format_bytes(weights_), format_bytes(state_),
                       format_bytes(activations(config_.train.micro_batch_size, config_.train.recompute)), whose());
  }

  std::string fix(int64_t available) const {
    const int even_among = config_.dist.reproducible ? 1 : world_size_;
    for (const bool recompute : {config_.train.recompute, true}) {
      for (int64_t size = config_.train.micro_batch_size; size >= 1; --size) {
        if (config_.train.smallest_batch() % (size * even_among) != 0 || !fits(available, size, recompute)) continue;
        return fmt::format("set train.micro_batch_size={}{}, which keeps the batch as it is", size,
                           recompute == config_.train.recompute ? "" : " and train.recompute=true");
      }
    }
    if (weights_ <= available && state_ <= available - weights_) {
      if (config_.train.deterministic_attention && 2 * workspace(1) > activations(1, true)) {
        return fmt::format("set train.deterministic_attention=false, since cuDNN otherwise needs {} for one sequence",
                           format_bytes(workspace(1)));
      }
      if (scratch_ <= available - weights_ - state_) return "lower train.seq_len, or use a smaller model";
      return fmt::format(
          "{} of the last are the optimizer's temporaries, so use an element-wise rule or a smaller model",
          format_bytes(scratch_));
    }
    if (world_size_ > 1 && config_.dist.zero_stage < 3)
      return "raise dist.zero_stage; `lathe plan` shows what each takes";
    return "use a smaller model (model.layers, model.dim, model.vocab_size), or a lower-precision "
           "optimizer.state_dtype";
  }

 private:
  std::string whose() const {
    if (ranks_ > 1) return fmt::format(", for the {} ranks on this host", ranks_);
    return world_size_ > 1 ? ", for this rank" : "";
  }

  int64_t workspace(int64_t micro_batch_size) const {
    return has_workspace_ ? attention_workspace_bytes(config_, type_, micro_batch_size) : 0;
  }

  // With the update's temporaries, as `lathe plan` counts them.
  int64_t activations(int64_t micro_batch_size, bool recompute) const {
    const int64_t each = rank_activation_bytes(config_, device_, type_, world_size_, micro_batch_size, recompute) +
                         workspace(micro_batch_size);
    return scratch_ + ranks_ * std::min(each, (INT64_MAX - scratch_) / ranks_);
  }

  const RunConfig& config_;
  DeviceKind device_;
  bool has_workspace_;
  DType type_;
  int world_size_;
  int64_t ranks_;
  int64_t weights_ = 0;
  int64_t state_ = 0;
  int64_t scratch_ = 0;
};

}  // namespace

int64_t rank_activation_bytes(const RunConfig& config, DeviceKind device, DType type, int world_size,
                              int64_t micro_batch_size, bool recompute) {
  const int64_t tokens = micro_batch_size * config.train.seq_len;
  const int64_t rounds = ceil_div(config.train.batch_size, micro_batch_size * world_size);
  return activation_bytes(config.model, tokens, type, recompute) +
         logits_workspace_bytes(device, tokens, config.model.vocab_size, type) + kBytesPerBatchToken * rounds * tokens;
}

int64_t attention_workspace_bytes(const RunConfig& config, DType type, int64_t micro_batch_size) {
  const TrainConfig& train = config.train;
  if (train.document_mask) return 0;  // which cuDNN does not take
  int64_t most = 0;
  for (int64_t layer = 0; layer < config.model.layers; ++layer) {
    const auto shape =
        cuda::cudnn_shape(micro_batch_size, train.seq_len, config.model.head_layout(), type, config.model.mask(layer));
    if (shape) most = std::max(most, shape->workspace_bytes(train.deterministic_attention));
  }
  return most;
}

std::string check_memory(const RunConfig& config, const std::vector<RankCost>& costs, const std::vector<int>& ranks,
                         DType type, const Device& device, const std::vector<int64_t>& update_scratch) {
  const Estimate estimate(config, costs, ranks, device, type, update_scratch);
  const int64_t available = device.available_bytes();
  if (!estimate.fits(available, config.train.micro_batch_size, config.train.recompute)) {
    reject("this run is too large for the {} of memory that {} has free: it needs {}; {}", format_bytes(available),
           name_of(device.kind()), estimate.breakdown(), estimate.fix(available));
  }
  return estimate.breakdown();
}

}  // namespace lathe
