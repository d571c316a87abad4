#include <memory>

#include "runtime/ops/general.h"
#include "runtime/ops/layers.h"
#include "runtime/ops/support.h"

namespace lathe {
namespace {

// On a promised tape the head's gradient is written in the forward pass, so it would be trained on a loss that
// backward() never reaches.
// Returns the flag to set when it does.
std::shared_ptr<bool> require_to_be_reached() {
  auto is_reached = std::make_shared<bool>(false);
  if (Tape* tape = Tape::active(); tape != nullptr && tape->is_promised()) {
    tape->on_backward([is_reached] {
      LATHE_REQUIRE(*is_reached,
                    "head_loss: its result is no part of what is differentiated; compute it under a PausedTape");
    });
  }
  return is_reached;
}

// Where the forward pass writes a parameter's gradient: in place on a promised tape, and otherwise aside.
class EarlyGradient {
 public:
  EarlyGradient(const Param& param, const Tape* tape) : param_(param) {
    if (param && tape != nullptr && !tape->is_promised())
      held_ = Tensor::empty(param.weights().store().device(), param.shape());
  }

  GradientTarget target() const { return held_ ? GradientTarget{held_} : param_.gradient(); }

  void hand_over() const {
    if (!held_) return;
    const GradientTarget target = param_.gradient();
    target.accumulate ? add_into(target.tensor, target.tensor, held_) : copy_into(target.tensor, held_);
  }

 private:
  Param param_;
  Tensor held_;
};

HeadLoss checked_args(const Tensor& x, const Param& head, const Tensor& targets, int64_t vocab,
                      const HeadOptions& options) {
  LATHE_REQUIRE(head.shape().dims() == 2 && vocab >= 1 && vocab <= head.shape()[0],
                "head_loss: a head of shape {} does not cover a vocabulary of {}", to_string(head.shape()), vocab);
  LATHE_REQUIRE(!options.bias || options.bias.shape() == Shape{head.shape()[0]},
                "head_loss: a bias of {} does not fit a head of {}", to_string(options.bias.shape()),
                to_string(head.shape()));
  Device& device = head.weights().store().device();
  HeadLoss args{.loss = {.vocab = vocab, .z_loss = options.z_loss, .cap = options.cap},
                .x = activations("head_loss", x, head, head.shape()[1]).rows(),
                .weight = head.value(),
                .bias = options.bias.value()};
  const int64_t tokens = args.x.size(0);
  LATHE_REQUIRE(targets && targets.numel() == tokens, "head_loss: targets of {} for {} tokens", describe(targets),
                tokens);
  if (targets.dtype() == DType::f32) args.draws = contiguous(targets).reshaped({-1});
  args.loss.targets = args.draws ? Tensor::empty(device, {tokens}, DType::i32) : flat_ids("head_loss", targets, device);
  args.loss.losses = Tensor::empty(device, {tokens});
  if (options.z_loss > 0) args.loss.log_sums = Tensor::empty(device, {tokens});
  return args;
}

Tensor scaled_sum(const Tensor& values, Reduction reduction, float factor) {
  Tensor sum = reduced(values, reduction, 0).reshaped({});
  scale_into(sum, sum, factor);
  return sum;
}

}  // namespace

HeadLosses head_losses(const Tensor& x, const Param& head, const Tensor& targets, int64_t vocab,
                       const HeadOptions& options) {
  const std::shared_ptr<bool> is_reached = require_to_be_reached();
  const Span span("head_loss");
  HeadLoss args = checked_args(x, head, targets, vocab, options);
  const float per_token = 1 / static_cast<float>(args.x.size(0));

  const Tape* tape = Tape::active();
  const EarlyGradient dweight(head, tape), dbias(options.bias, tape);
  if (tape != nullptr) {
    args.loss.grad_scale = tape->loss_scale() * per_token * options.weight;
    LATHE_REQUIRE(args.loss.grad_scale != 0, "head_loss: the tape's loss scale and the loss's weight must not be 0");
    args.dx = empty_like(args.x);
    args.dweight = dweight.target();
    args.dbias = dbias.target();
  }
  count_work((args.dx ? 3 : 1) * matmul_flops(args.x, vocab), {&args.dx, &args.dweight.tensor, &args.x, &args.weight});
  args.x.device().head_loss(args);

  HeadLosses losses{.cross_entropy = scaled_sum(args.loss.losses, Reduction::sum, per_token),
                    .by_token = args.loss.losses.reshaped(targets.shape())};
  losses.total = options.weight == 1 ? losses.cross_entropy
                                     : scaled_sum(args.loss.losses, Reduction::sum, per_token * options.weight);
  if (options.z_loss > 0) {
    losses.z = scaled_sum(args.loss.log_sums, Reduction::sum_squares, per_token);
    losses.total = losses.total + losses.z * (options.z_loss * options.weight);
  }

  record({&x}, {head, options.bias}, {&losses.total},
         [dx = args.dx, shape = x.shape(), is_reached, dweight, dbias](Backward& pass) {
           *is_reached = true;
           LATHE_REQUIRE(
               pass.is_seed(pass.take()),
               "head_loss: its result may only be added to other losses; to scale it, use the Tape's loss_scale");
           dweight.hand_over();
           dbias.hand_over();
           pass.give(0, dx.reshaped(shape));
         });
  return losses;
}

Tensor head_loss(const Tensor& x, const Param& head, const Tensor& targets, int64_t vocab) {
  flat_ids("head_loss", targets, head.weights().store().device());
  return head_losses(x, head, targets, vocab, {}).total;
}

}  // namespace lathe
