#include <memory>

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

}  // namespace

Tensor head_loss(const Tensor& x, const Param& head, const Tensor& targets, int64_t vocab) {
  const std::shared_ptr<bool> is_reached = require_to_be_reached();
  const Span span("head_loss");
  LATHE_REQUIRE(head.shape().dims() == 2 && vocab >= 1 && vocab <= head.shape()[0],
                "head_loss: a head of shape {} does not cover a vocabulary of {}", to_string(head.shape()), vocab);
  Device& device = head.weights().store().device();
  HeadLoss args{.x = activations("head_loss", x, head, head.shape()[1]).rows(),
                .weight = head.value(),
                .targets = flat_ids("head_loss", targets, device),
                .vocab = vocab};
  const int64_t tokens = args.x.size(0);
  LATHE_REQUIRE(targets.numel() == tokens, "head_loss: {} targets for {} tokens", targets.numel(), tokens);
  const float per_token = 1 / static_cast<float>(tokens);

  args.losses = Tensor::empty(device, {tokens});
  const Tape* tape = Tape::active();
  Tensor held;  // the head's gradient, until the backward pass
  if (tape != nullptr) {
    LATHE_REQUIRE(tape->loss_scale() != 0, "head_loss: the tape's loss scale must not be 0");
    args.dx = empty_like(args.x);
    if (!tape->is_promised()) held = Tensor::empty(device, head.shape());
    args.dweight = held ? GradientTarget{held} : head.gradient();
    args.grad_scale = tape->loss_scale() * per_token;
  }
  count_work((args.dx ? 3 : 1) * matmul_flops(args.x, vocab), {&args.dx, &args.dweight.tensor, &args.x, &args.weight});
  device.head_loss(args);
  Tensor loss = reduced(args.losses, Reduction::sum, 0).reshaped({});
  scale_into(loss, loss, per_token);

  record({&x}, {head}, {&loss}, [dx = args.dx, shape = x.shape(), is_reached, head, held](Backward& pass) {
    *is_reached = true;
    LATHE_REQUIRE(pass.is_seed(pass.take()),
                  "head_loss: its result may only be added to other losses; to scale it, use the Tape's loss_scale");
    if (held) {
      const GradientTarget target = head.gradient();
      target.accumulate ? add_into(target.tensor, target.tensor, held) : copy_into(target.tensor, held);
    }
    pass.give(0, dx.reshaped(shape));
  });
  return loss;
}

}  // namespace lathe
