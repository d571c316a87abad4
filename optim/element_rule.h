// A rule whose maths is one function of one element. All its parameters are updated in a single fused pass, on any
// device and with state of any type. `Math` is a plain struct, copied to the device for each step:
//
//   static constexpr std::array kSlots{kFirstMoment, kSecondMoment};       state per element
//   void read_keys(Section& keys);
//   void begin_step(int64_t t);                                            optional: bias corrections and the like
//   LATHE_HOST_DEVICE float update(const Element& e, float& m, float& v) const;       returns e.step(direction)
//
// A rule that needs sums over a unit adds a phase before that one, which changes no per-element state:
//
//   LATHE_HOST_DEVICE Terms measure(const Element& e, float m, float v) const;        the slots may be left out
//   LATHE_HOST_DEVICE float finish(const Group& group) const;                         becomes Element::factor
//
// and may then also have:
//
//   Granularity granularity(const ParamInfo& param) const;      to sum over rows or heads instead
//   static constexpr const char* kGroupSlot;                    an fp32 state per group, as finish's second argument
//   bool needs_total() const;                                   fills Group::all
//   static constexpr const char* kMetric;  double metric(const Group& group) const;
//
// Any rule may have:
//
//   static constexpr std::array kUnitSlots{"a", "b"};           two fp32 values per unit, as finish's further arguments
//   Evaluation evaluation() const;                              see evaluation.h
//   LATHE_HOST_DEVICE float heading(const Element& e, float m, float v) const;        a cheap value with the sign of u
//
// Under some modifiers `update` is also rehearsed on copies of the slots, so it must change nothing else.
#pragma once

#include <array>
#include <vector>

#include "optim/element/run_pass.h"
#include "optim/element/setup.h"
#include "optim/element/sums.h"
#include "optim/modifiers/modified_pass.h"
#include "optim/rule.h"
#include "optim/scalar.h"

namespace lathe {

struct ElementSlot {
  const char* name;
  SlotKind kind;
};

inline constexpr ElementSlot kFirstMoment{"m", SlotKind::signed_values};
inline constexpr ElementSlot kSecondMoment{"v", SlotKind::non_negative};

template <class Math>
concept HasSums = requires { &Math::measure; };
template <class Math>
concept HasGroupSlot = requires { Math::kGroupSlot; };
template <class Math>
concept HasUnitSlots = requires { Math::kUnitSlots; };

template <class Math>
struct FinishGroups {
  Math math;
  Segments segments;
  ScheduledValues scheduled;
  const Sums* sums;  // null if the rule takes none
  float* state;
  float* second_state;
  float* factors;

  LATHE_HOST_DEVICE void operator()(int64_t /*row*/, int64_t index) const {
    const Segment& segment = segments.find<&Segment::first_group>(index);
    const Group group{HasSums<Math> ? sums[index] : Sums{}, HasSums<Math> ? sums[segments.groups] : Sums{},
                      static_cast<double>(segment.whole_group_size), segment.update.at(scheduled).lr};
    if constexpr (HasUnitSlots<Math>) {
      factors[index] = math.finish(group, state[index], second_state[index]);
    } else if constexpr (HasGroupSlot<Math>) {
      factors[index] = math.finish(group, state[index]);
    } else {
      factors[index] = math.finish(group);
    }
  }
};

inline namespace LATHE_FLAVOR {

template <class Math>
class ElementRule : public Rule {
 public:
  Math math;

  void read_keys(Section& keys) override {
    if constexpr (requires { math.read_keys(keys); }) math.read_keys(keys);
  }

  Granularity granularity([[maybe_unused]] const ParamInfo& param) const override {
    if constexpr (requires { math.granularity(param); }) {
      return math.granularity(param);
    } else {
      return HasSums<Math> ? Granularity::unit : Granularity::element;
    }
  }

  std::vector<SlotSpec> slots(const ParamInfo& param) const override {
    const Shape unit = param.is_matrix() ? Shape{param.rows(), param.cols()} : Shape{param.rows()};
    std::vector<SlotSpec> specs;
    specs.reserve(kSlotCount + 2);
    for (const ElementSlot& slot : Math::kSlots) specs.push_back({slot.name, slot.kind, unit});
    if constexpr (HasGroupSlot<Math>) {
      specs.push_back({Math::kGroupSlot, SlotKind::fp32_only, {unit.numel() / group_size(granularity(param), param)}});
    }
    if constexpr (HasUnitSlots<Math>) {
      static_assert(Math::kUnitSlots.size() == 2 && !HasGroupSlot<Math>);
      for (const char* name : Math::kUnitSlots) specs.push_back({name, SlotKind::fp32_only, {1}});
    }
    return specs;
  }

  std::vector<RuleState> make_states(const StateSetup& setup) const override {
    // Sums that ranks share, or that cover all parameters, must be taken in one pass.
    const bool fit_in_cache = (HasSums<Math> || setup.modifiers.need_sums()) &&
                              setup.device.kind() == DeviceKind::cpu && setup.peers == nullptr && !needs_total(math);
    return make_element_states(*this, setup, fit_in_cache);
  }

  std::optional<Evaluation> evaluation() const override {
    if constexpr (requires { math.evaluation(); }) {
      return math.evaluation();
    } else {
      return std::nullopt;
    }
  }

  void update_weights(const RuleState& state, const Step& step) const override {
    const Prepared now = prepare(state, step);
    run_step<kSlotCount>(now.math, state.table, state.peers, now.pass, step);
  }

  Tensor update_as_graft(const RuleState& state, const Step& step) const override {
    const Prepared now = prepare(state, step);
    const auto norms = [&](const ElementPass& on) {
      run_measure<kSlotCount>(state.device, RehearseNorms<Math>{now.math}, on);
    };
    Tensor squares = rehearse(norms, state.table, state.peers, now.pass);
    run_apply<kSlotCount>(state.device, now.math, now.pass);
    return squares;
  }

 private:
  static constexpr size_t kSlotCount = Math::kSlots.size();
  static_assert(kSlotCount <= kMaxElementSlots);

  // All that `update` needs in one step.
  struct Prepared {
    Math math;
    ElementPass pass;
    Tensor factors{};
  };

  static bool needs_total([[maybe_unused]] const Math& of) {
    if constexpr (requires { of.needs_total(); }) {
      return of.needs_total();
    } else {
      return false;
    }
  }

  // The values of a slot that follows the per-element ones; null if there is none.
  static float* group_state(const RuleState& state, const Step& step, size_t index) {
    index += kSlotCount;
    return index < state.slots.size() ? static_cast<float*>(state.slots[index].view(step).data) : nullptr;
  }

  Prepared prepare(const RuleState& state, const Step& step) const {
    Prepared now{math, make_pass(state, step, kSlotCount)};
    if constexpr (requires { now.math.begin_step(step.t); }) now.math.begin_step(step.t);
    if constexpr (HasUnitSlots<Math>) now.pass.unit_state = group_state(state, step, 0);
    if constexpr (HasSums<Math>) {
      now.factors = factors_from_sums(now.math, now.pass, state, step);
    } else if constexpr (HasUnitSlots<Math>) {
      now.factors = finish_groups(now.math, nullptr, state, step);
    }
    now.pass.factors = now.factors.template data<float>();
    return now;
  }

  static Tensor finish_groups(const Math& now, const Sums* sums, const RuleState& state, const Step& step) {
    const Segments& segments = state.table.on_device();
    Tensor factors = Tensor::empty(state.device, {segments.groups});
    for_each_index(state.device, 1, segments.groups,
                   FinishGroups<Math>{now, segments, step.scheduled, sums, group_state(state, step, 0),
                                      group_state(state, step, 1), factors.data<float>()});
    return factors;
  }

  static Tensor factors_from_sums(const Math& now, ElementPass pass, const RuleState& state, const Step& step) {
    const GroupSums sums(state.table);
    pass.chunk_sums = sums.chunk_sums();
    constexpr bool kReadsNoSlots = requires(Element element) { now.measure(element); };
    run_measure<(kReadsNoSlots ? 0 : kSlotCount)>(state.device, now, pass);
    sums.add_chunks(state.peers, needs_total(now));
    if (pass.segments.count == 0) return {};

    Tensor factors = finish_groups(now, sums.on_device(), state, step);
    if constexpr (requires { Math::kMetric; }) {
      if (step.metrics != nullptr) {
        report_groups(state.table, step, Math::kMetric, sums.download(),
                      [&](const Group& group) { return now.metric(group); });
      }
    }
    return factors;
  }
};

}  // namespace LATHE_FLAVOR
}  // namespace lathe
