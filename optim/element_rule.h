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
#pragma once

#include <array>
#include <vector>

#include "optim/element/run_pass.h"
#include "optim/element/setup.h"
#include "optim/element/sums.h"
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
struct FinishGroups {
  Math math;
  Segments segments;
  const Sums* sums;
  float* state;
  float* factors;

  LATHE_HOST_DEVICE void operator()(int64_t /*row*/, int64_t index) const {
    const Group group{sums[index], sums[segments.groups],
                      static_cast<double>(segments.find<&Segment::first_group>(index).whole_group_size)};
    if constexpr (HasGroupSlot<Math>) {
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
    specs.reserve(kSlotCount + 1);
    for (const ElementSlot& slot : Math::kSlots) specs.push_back({slot.name, slot.kind, unit});
    if constexpr (HasGroupSlot<Math>) {
      specs.push_back({Math::kGroupSlot, SlotKind::fp32_only, {unit.numel() / group_size(granularity(param), param)}});
    }
    return specs;
  }

  std::vector<RuleState> make_states(const StateSetup& setup) const override {
    // Sums that ranks share, or that cover all parameters, must be taken in one pass.
    const bool fit_in_cache =
        HasSums<Math> && setup.device.kind() == DeviceKind::cpu && setup.peers == nullptr && !needs_total(math);
    return make_element_states(*this, setup, fit_in_cache);
  }

  void update_weights(const RuleState& state, const Step& step) const override {
    Math now = math;
    if constexpr (requires { now.begin_step(step.t); }) now.begin_step(step.t);
    ElementPass pass = make_pass(state, step, kSlotCount);
    Tensor factors;
    if constexpr (HasSums<Math>) factors = group_factors(now, pass, state, step);
    pass.factors = factors.data<float>();
    run_apply<kSlotCount>(state.device, now, pass);
  }

 private:
  static constexpr size_t kSlotCount = Math::kSlots.size();
  static_assert(kSlotCount <= kMaxElementSlots);

  static bool needs_total([[maybe_unused]] const Math& of) {
    if constexpr (requires { of.needs_total(); }) {
      return of.needs_total();
    } else {
      return false;
    }
  }

  static Tensor group_factors(const Math& now, ElementPass pass, const RuleState& state, const Step& step) {
    Device& device = state.device;
    const GroupSums sums(state.table);
    pass.chunk_sums = sums.chunk_sums();
    constexpr bool kReadsNoSlots = requires(Element element) { now.measure(element); };
    run_measure<(kReadsNoSlots ? 0 : kSlotCount)>(device, now, pass);
    sums.add_chunks(state.peers, needs_total(now));
    if (pass.segments.count == 0) return {};

    Tensor factors = Tensor::empty(device, {pass.segments.groups});
    auto* group_state = static_cast<float*>(HasGroupSlot<Math> ? state.slots.back().view(step).data : nullptr);
    for_each_index(device, 1, pass.segments.groups,
                   FinishGroups<Math>{now, pass.segments, sums.on_device(), group_state, factors.data<float>()});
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
