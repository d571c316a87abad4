#include "dist/pipeline/stage.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "dist/experts/exchange.h"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// One micro-batch in one virtual stage, from its first action to its last.
struct LivePass {
  std::unique_ptr<Transfer> arrival;
  std::vector<Tensor> arriving;  // the inputs, and later the outputs' gradients
  std::vector<Tensor> leaving;   // the outputs, and later the inputs' gradients
  std::optional<GroupExchange> experts;
  std::optional<Tape> tape;
  std::vector<Tensor> inputs;  // these two as the tape tracks them
  std::vector<Tensor> outputs;
};

class Stage : StageSetup {
 public:
  Stage(const PipelineSchedule& schedule, const StageSetup& setup) : StageSetup(setup), schedule_(schedule) {}

  StageOutcome run() {
    for (const Action& action : schedule_.actions[groups.pipeline.rank()]) {
      if (action.round < std::ssize(share)) {
        take(action);
      } else if (action.kind == Action::Kind::run && action.pass == Pass::backward) {
        begin_round(action);  // with no micro-batch left, a rank still sums the others' gradients
        store->end_round();
      }
    }
    for (const auto& send : sends_) send->wait();
    return std::move(outcome_);
  }

 private:
  void take(const Action& action) {
    const std::pair key(action.virtual_stage, action.round);
    LivePass& live = live_[key];
    if (action.kind == Action::Kind::receive) return receive(action, live);
    if (action.kind == Action::Kind::send) {
      send(action, live);
    } else {
      if (plan.grid.pipeline > 1) store->prefetch(action.virtual_stage, action.pass);
      if (live.arrival) {
        const Span span("wait_for_stage");
        std::exchange(live.arrival, nullptr)->wait();
      }
      action.pass == Pass::forward ? forward(action, live) : backward(action, live);
    }
    if (!live.tape && live.leaving.empty()) live_.erase(key);
  }

  std::vector<Message> messages(const Action& action, const std::vector<Tensor>& tensors) const {
    std::vector<Message> list;
    list.reserve(tensors.size());
    for (const Tensor& tensor : tensors) list.push_back({schedule_.peer_of(action), tensor});
    return list;
  }

  void receive(const Action& action, LivePass& live) const {
    if (action.pass == Pass::forward) live.arriving = model.empty_inputs(action.virtual_stage, share[action.round]);
    for (const Tensor& output : live.outputs) live.arriving.push_back(empty_like(output));
    live.arrival = groups.pipeline.exchange({}, messages(action, live.arriving));
  }

  void send(const Action& action, LivePass& live) {
    if (std::ssize(sends_) == kSendsUnderWay) {
      sends_.front()->wait();
      sends_.pop_front();
    }
    sends_.push_back(groups.pipeline.exchange(messages(action, std::exchange(live.leaving, {})), {}));
  }

  void forward(const Action& action, LivePass& live) {
    const int64_t micro_batch = share[action.round];
    const bool is_idle = micro_batch != action.round * plan.grid.data_parallel + groups.stage.rank();
    if (plan.grid.expert_parallel > 1) {
      live.experts.emplace(groups.experts, ExchangeSettings{plan.expert_capacity, plan.reproducible, is_idle});
    }
    live.inputs = std::exchange(live.arriving, {});
    if (schedule_.has_backward) {
      Tape& tape = live.tape.emplace(loss_weights[micro_batch]);
      for (Tensor& input : live.inputs) input = tape.watch(input);
      if (is_last(action)) {  // the head writes its gradient already in this pass
        tape.promise_backward();
        begin_round(action);
      }
    }
    StageResult result =
        model.forward(action.virtual_stage, micro_batch, live.inputs, live.experts ? *live.experts : local_experts());
    if (live.tape) live.tape->stop_recording();
    if (live.experts) outcome_.most_waves = std::max(outcome_.most_waves, live.experts->most_waves());
    if (!is_idle) outcome_.reports.push_back({micro_batch, action.virtual_stage, std::move(result.report)});
    live.outputs = std::move(result.outputs);
    if (!is_last(action)) live.leaving = live.outputs;
  }

  void backward(const Action& action, LivePass& live) const {
    Tape& tape = live.tape.value();
    if (is_last(action)) {
      tape.backward(live.outputs.at(0));
    } else {
      std::vector<SummedGradient> gradients;
      for (Tensor& gradient : std::exchange(live.arriving, {})) gradients.push_back({std::move(gradient)});
      begin_round(action);
      tape.backward(std::move(live.outputs), std::move(gradients));
    }
    if (store != nullptr) store->end_round();
    for (const Tensor& input : live.inputs) live.leaving.push_back(contiguous(tape.gradient(input)));
    live.tape.reset();
  }

  bool is_last(const Action& action) const { return action.virtual_stage == plan.grid.virtual_stages() - 1; }

  void begin_round(const Action& action) const {
    if (store != nullptr) store->begin_round(action.virtual_stage, action.round, micro_batches);
  }

  const PipelineSchedule& schedule_;
  std::map<std::pair<int, int64_t>, LivePass> live_;  // by virtual stage and round
  std::deque<std::unique_ptr<Transfer>> sends_;
  StageOutcome outcome_;
};

}  // namespace

StageOutcome run_stage(const PipelineSchedule& schedule, const StageSetup& setup) {
  return Stage(schedule, setup).run();
}

}  // namespace lathe
