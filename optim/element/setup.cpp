#include "optim/element/setup.h"

#include <algorithm>
#include <utility>

namespace lathe {
namespace {

constexpr int64_t kWaveElements = 1 << 20;

ElementState make_state(const Rule& rule, const UpdaterSetup& setup, std::vector<Piece> pieces) {
  // Units lie end to end, so those of odd sizes go last, where they misalign nobody else.
  std::stable_partition(pieces.begin(), pieces.end(),
                        [](const Piece& piece) { return piece.param->unit_size() % 4 == 0; });
  const auto granule = [&](const ParamInfo& param) {
    const Granularity granularity = rule.granularity(param);
    return granularity == Granularity::element ? param.unit_size() : granule_size(granularity, param);
  };
  ElementState state{SegmentTable(setup.device, pieces, granule), {}, setup.peers};
  if (pieces.empty()) return state;

  for (size_t slot = 0; slot < rule.slots(*pieces[0].param).size(); ++slot) {
    std::vector<SlotSpec> specs;
    specs.reserve(pieces.size());
    for (const Piece& piece : pieces) specs.push_back(rule.slots(*piece.param).at(slot));
    state.slots.emplace_back(setup, pieces, specs);
  }
  return state;
}

class ElementUpdater : public Updater {
 public:
  ElementUpdater(std::vector<ElementState> waves, std::function<void(const ElementState&, const Step&)> update)
      : waves_(std::move(waves)), update_(std::move(update)) {}

  void step(const Step& step) override {
    for (const ElementState& wave : waves_) update_(wave, step);
  }
  void append_state(std::vector<StateTensor>& state) const override {
    for (const ElementState& wave : waves_) {
      for (const SlotStorage& slot : wave.slots) slot.append_state(state);
    }
  }

 private:
  std::vector<ElementState> waves_;
  std::function<void(const ElementState&, const Step&)> update_;
};

}  // namespace

ElementPass ElementState::pass(const Step& step, size_t element_slots) const {
  ElementPass pass{};
  pass.segments = table.on_device();
  for (size_t i = 0; i < std::min(element_slots, slots.size()); ++i) pass.slots[i] = slots[i].view(step);
  pass.lr_factor = step.lr_factor;
  pass.grad_scale = step.grad_scale;
  pass.weight_noise = step.rounding("weights");
  pass.record_change = step.metrics != nullptr;
  return pass;
}

void ElementState::report(const Step& step, const char* name, const std::vector<Sums>& sums,
                          const std::function<double(const Group&)>& value) const {
  for (const Segment& segment : table.on_host()) {
    if (segment.begin % segment.granule != 0) continue;  // the rank with the group's start reports it
    for (int64_t group = 0; group < segment.size / segment.group_size; ++group) {
      const Group sums_of_group{sums[segment.first_group + group], sums.back(), static_cast<double>(segment.granule)};
      step.metrics->push_back({segment.param, name, value(sums_of_group)});
    }
  }
}

std::unique_ptr<Updater> make_element_updater(const Rule& rule, const UpdaterSetup& setup, bool in_waves,
                                              std::function<void(const ElementState&, const Step&)> update) {
  std::vector<ElementState> waves;
  std::vector<Piece> wave;
  int64_t elements = 0;
  for (const Piece& piece : setup.pieces) {
    if (in_waves && elements > 0 && elements + piece.shard.size() > kWaveElements) {
      waves.push_back(make_state(rule, setup, std::exchange(wave, {})));
      elements = 0;
    }
    wave.push_back(piece);
    elements += piece.shard.size();
  }
  waves.push_back(make_state(rule, setup, std::move(wave)));
  return std::make_unique<ElementUpdater>(std::move(waves), std::move(update));
}

}  // namespace lathe
