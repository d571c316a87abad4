#include "dist/experts/exchange.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/ops/support.h"
#include "runtime/view_gradients.h"

namespace lathe {
namespace {

using Wave = std::vector<Piece>;
using Transfers = std::vector<std::unique_ptr<Transfer>>;

Tensor rows_of(const Piece& piece, const Tensor& buffer) { return buffer.sliced(0, piece.begin, piece.end()); }

// Also lets go of the tensors.
void finish(std::unique_ptr<Transfer>& transfer) { std::exchange(transfer, nullptr)->wait(); }

// What a host has of one wave:   h = x Wup'      a = activation(h)      y = a Wdown'
struct Hosted {
  Tensor x;
  Tensor h;
  Tensor a;
  std::vector<ExpertProducts> products;  // by piece
};

// One layer's passes on one rank.
class HostedLayer {
 public:
  HostedLayer(Communicator& group, ExchangeSettings settings, const ExpertMlps& mlps, int64_t experts,
              std::shared_ptr<const Waves> waves)
      : group_(&group), settings_(settings), mlps_(mlps), experts_(experts), waves_(std::move(waves)) {}

  // Keeps the first wave's activations. The backward pass sends and computes the others' again.
  Tensor forward(const Tensor& rows, FunctionRef<void()> meanwhile) {
    Tensor y = result_like(rows);
    if (waves_->pieces.empty()) meanwhile();
    if (waves_->pieces.size() > 1) rows_ = rows;
    for (const Wave& wave : waves_->pieces) {
      const Hosted hosted = allocate(wave);
      Transfers moving = dispatch(wave, rows, hosted.x);
      if (&wave == &waves_->pieces.front()) {
        first_ = hosted;
        meanwhile();
      }
      const Tensor out = empty_like(hosted.x);
      process(wave, moving, y, out, [&](size_t i) {
        activate(wave[i], hosted.products[i], hosted);
        hosted.products[i].forward(rows_of(wave[i], out), rows_of(wave[i], hosted.a), mlps_.down.value());
      });
      std::ranges::for_each(moving, finish);
    }
    return y;
  }

  Tensor backward(const Tensor& dy) const {
    Tensor dx = result_like(dy);
    for (const Wave& wave : waves_->pieces)
      backward(wave, &wave == &waves_->pieces.front() ? first_ : recompute(wave), dy, dx);
    // At once, and not after a recomputed block: the experts' next host may be waiting for the sum.
    for (const Param& weights : {mlps_.up, mlps_.down}) weights.weights().store().gradient_ready(weights.buffer());
    return dx;
  }

 private:
  enum class Way : uint8_t { to_hosts, home };

  Tensor result_like(const Tensor& x) const {
    return settings_.is_idle ? Tensor::zeros(x.device(), x.shape(), x.dtype()) : empty_like(x);
  }

  // The sizes do not depend on the routing, so the allocator's cache serves them.
  Hosted allocate(const Wave& wave) const {
    const ParamStore& store = mlps_.up.weights().store();
    const auto buffer = [&](int64_t width) {
      return Tensor::empty(store.device(), {waves_->buffer_rows, width}, store.dtype());
    };
    const Shape& down = mlps_.down.shape();
    Hosted hosted{buffer(down[1]), buffer(down[2] * (is_gated(mlps_.activation) ? 2 : 1)), buffer(down[2]), {}};
    for (const Piece& piece : wave) {
      hosted.products.push_back({experts_, piece.first_expert,
                                 Tensor::from_ints(store.device(), {std::ssize(piece.offsets)}, piece.offsets),
                                 mlps_.up.is_fp8()});
    }
    return hosted;
  }

  // How many pieces move in one transfer. Those of single senders go together, or NCCL would use one link at a time.
  size_t at_once(const Wave& wave) const { return settings_.reproducible ? wave.size() : 1; }

  // Starts moving the pieces from `first` on between this rank's `own` rows and the hosts' buffers.
  std::unique_ptr<Transfer> move(const Wave& wave, size_t first, const Tensor& own, const Tensor& buffer,
                                 Way way) const {
    std::vector<Message> sends;
    std::vector<Message> receives;
    std::vector<Tensor> sources;  // these two stay on this rank
    std::vector<Tensor> destinations;
    const auto list = [&](const std::vector<RowRun>& runs, const Tensor& all, bool is_source) {
      for (const auto& [peer, begin, count] : runs) {
        const Tensor rows = all.sliced(0, begin, begin + count);
        peer == group_->rank() ? (is_source ? sources : destinations).push_back(rows)
                               : (is_source ? sends : receives).push_back({peer, rows});
      }
    };
    for (size_t i = first; i < first + at_once(wave); ++i) {
      list(wave[i].sent, own, way == Way::to_hosts);
      list(wave[i].hosted, buffer, way == Way::home);
    }
    std::unique_ptr<Transfer> transfer = group_->exchange(sends, receives);
    for (size_t i = 0; i < sources.size(); ++i) copy_into(destinations[i], sources[i]);
    return transfer;
  }

  Transfers dispatch(const Wave& wave, const Tensor& own, const Tensor& buffer) const {
    Transfers transfers;
    transfers.reserve(wave.size());
    for (size_t i = 0; i < wave.size(); i += at_once(wave))
      transfers.push_back(move(wave, i, own, buffer, Way::to_hosts));
    return transfers;
  }

  // Calls `work` for each piece once it has arrived. Its transfer then becomes one that takes any `results` home.
  void process(const Wave& wave, Transfers& moving, const Tensor& own, const Tensor& results,
               FunctionRef<void(size_t)> work) const {
    for (size_t t = 0; t < moving.size(); ++t) {
      const size_t first = t * at_once(wave);
      finish(moving[t]);
      for (size_t i = first; i < first + at_once(wave); ++i) work(i);
      if (results) moving[t] = move(wave, first, own, results, Way::home);
    }
  }

  void activate(const Piece& piece, const ExpertProducts& products, const Hosted& hosted) const {
    if (piece.hosted.empty()) return;
    products.forward(rows_of(piece, hosted.h), rows_of(piece, hosted.x), mlps_.up.value());
    hosted.a.device().activation_forward(rows_of(piece, hosted.a), rows_of(piece, hosted.h), mlps_.activation);
  }

  Hosted recompute(const Wave& wave) const {
    Hosted hosted = allocate(wave);
    Transfers moving = dispatch(wave, rows_, hosted.x);
    process(wave, moving, {}, {}, [&](size_t i) { activate(wave[i], hosted.products[i], hosted); });
    return hosted;
  }

  // h becomes its own gradient. The weights' gradients are computed while those of the rows go home.
  void backward(const Wave& wave, const Hosted& hosted, const Tensor& dy, const Tensor& dx) const {
    const Tensor dout = empty_like(hosted.x);
    const Tensor da = empty_like(hosted.a);
    const Tensor din = empty_like(hosted.x);
    Transfers moving = dispatch(wave, dy, dout);
    process(wave, moving, dx, din, [&](size_t i) {
      const Piece& piece = wave[i];
      const Tensor h = rows_of(piece, hosted.h);
      hosted.products[i].input_gradient(rows_of(piece, da), rows_of(piece, dout), mlps_.down.value());
      if (h.size(0) > 0) h.device().activation_backward(h, rows_of(piece, da), h, mlps_.activation);
      hosted.products[i].input_gradient(rows_of(piece, din), h, mlps_.up.value());
    });
    add_weight_gradient(mlps_.down, wave, hosted, dout, hosted.a);
    add_weight_gradient(mlps_.up, wave, hosted, hosted.h, hosted.x);
    std::ranges::for_each(moving, finish);
  }

  // In reproducible mode a piece is one micro-batch, whose term starts from zero and is then added to the sum. A kernel
  // that starts from the old sum would round differently.
  void add_weight_gradient(const Param& weights, const Wave& wave, const Hosted& hosted, const Tensor& dy,
                           const Tensor& x) const {
    const GradientTarget target = weights.gradient();
    const Tensor term = settings_.reproducible ? empty_like(target.tensor) : Tensor();
    for (size_t i = 0; i < wave.size(); ++i) {
      const bool is_apart = term && (target.accumulate || i > 0);
      hosted.products[i].weight_gradient(is_apart ? GradientTarget{term} : target, rows_of(wave[i], dy),
                                         rows_of(wave[i], x));
      if (is_apart) add_into(target.tensor, target.tensor, term);
      group_->progress();
    }
  }

  Communicator* group_;
  ExchangeSettings settings_;
  ExpertMlps mlps_;
  int64_t experts_;  // on each host
  std::shared_ptr<const Waves> waves_;
  Hosted first_;
  Tensor rows_;  // kept only for later waves
};

}  // namespace

std::shared_ptr<const Waves> GroupExchange::waves_for(const ExpertMlps& mlps, const Routes& routes) {
  std::shared_ptr<const Waves>& waves = waves_[mlps.up.buffer()];
  if (waves) return waves;
  std::vector<int32_t> counts;
  if (!settings_.is_idle) {
    counts = routes.offsets.to_ints();
    std::adjacent_difference(counts.begin(), counts.end(), counts.begin());
    counts.erase(counts.begin());
  }
  waves = std::make_shared<Waves>(
      plan_waves(group_.all_gather(counts), group_.rank(), settings_.capacity, settings_.reproducible));
  return waves;
}

Tensor GroupExchange::run(const Tensor& rows, const ExpertMlps& mlps, const Routes& routes,
                          FunctionRef<void()> meanwhile) {
  const Span span("hosted_experts");
  const Tensor input = untracked(activations("hosted_experts", rows, mlps.up, mlps.up.shape()[2]));
  HostedLayer layer(group_, settings_, mlps, (routes.offsets.numel() - 1) / group_.size(), waves_for(mlps, routes));
  Tensor y = layer.forward(input, meanwhile);
  record({&rows}, {mlps.up, mlps.down}, {&y},
         [layer = std::move(layer)](Backward& pass) { pass.give(0, layer.backward(pass.take())); });
  return y;
}

int64_t GroupExchange::most_waves() const {
  int64_t most = 0;
  for (const auto& [buffer, waves] : waves_) most = std::max(most, std::ssize(waves->pieces));
  return most;
}

}  // namespace lathe
