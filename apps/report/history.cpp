#include "apps/report/history.h"

#include <fmt/core.h>

#include <algorithm>
#include <cfloat>
#include <charconv>

#include "apps/report/text.h"
#include "apps/train/log/step_lines.h"
#include "runtime/base/log.h"

namespace lathe {
namespace {

double finite_or_infinity(double value) { return std::abs(value) <= FLT_MAX ? value : INFINITY; }

// fmin and fmax pass over a NaN.
float more_extreme(float a, float b, const Diagnostic& diagnostic) {
  return diagnostic.trouble_is_low && !std::isinf(a) && !std::isinf(b) ? std::fmin(a, b) : std::fmax(a, b);
}

StepBin joined(const StepBin& a, const StepBin& b) {
  return {a.first_step > 0 ? a.first_step : b.first_step, std::max(a.last_step, b.last_step),
          a.gradient_square + b.gradient_square, a.trace + b.trace, a.noise_count + b.noise_count};
}

template <class Bin>
void join_pairs(std::array<Bin, kStepBins>& bins, const Bin& empty, auto join) {
  for (size_t i = 0; i < kStepBins; ++i) bins[i] = 2 * i < kStepBins ? join(bins[2 * i], bins[2 * i + 1]) : empty;
}

struct Place {
  std::string_view kind;
  int layer = kNoLayer;
};

// "blocks.3.mlp.up.weight" is "mlp.up" in layer 3.
Place place_of(std::string_view name) {
  constexpr std::string_view kBlocks = "blocks.";
  constexpr std::string_view kWeight = ".weight";
  if (name.ends_with(kWeight)) name.remove_suffix(kWeight.size());
  if (!name.starts_with(kBlocks)) return {name};
  int layer = kNoLayer;
  const std::string_view rest(std::from_chars(name.data() + kBlocks.size(), name.data() + name.size(), layer).ptr,
                              name.data() + name.size());
  return layer >= 0 && rest.starts_with('.') ? Place{rest.substr(1), layer} : Place{name};
}

// Null, which has no members, if there is none.
const LogLine& member_at(const LogLine& object, const char* key) {
  static const LogLine none;
  const auto found = object.find(key);
  return found != object.end() ? *found : none;
}

class Binner {
 public:
  explicit Binner(History& history) : history_(history) {}

  void add(const StepLine& line) {
    while (line.step >= steps_per_bin_ * kStepBins) widen_bins();
    bin_ = static_cast<size_t>(line.step / steps_per_bin_);
    ++history_.measured_steps;
    add_step(line);
    for (size_t map = 0; map < kDiagnostics.size(); ++map) {
      const char* key = kDiagnostics[map].key;
      if (kDiagnostics[map].is_by_layer) {
        const LogLine& layers = member_at(member_at(line.values, "layers"), key);
        for (int layer = 0; layers.is_array() && layer < std::ssize(layers); ++layer) {
          add_value(map, {"", layer}, layers[layer]);
        }
        continue;
      }
      for (const auto& parameter : member_at(line.values, "params").items()) {
        if (parameter.value().contains(key)) add_value(map, place_of(parameter.key()), parameter.value()[key]);
      }
    }
  }

 private:
  void add_step(const StepLine& line) {
    const LogLine& noise = member_at(line.values, "noise");
    const double square = finite_or_infinity(number_at(noise, "gradient_square").value_or(NAN));
    const double trace = finite_or_infinity(number_at(noise, "trace").value_or(NAN));
    const StepBin step =
        std::isfinite(square + trace) ? StepBin{line.step, line.step, square, trace, 1} : StepBin{line.step, line.step};
    history_.bins[bin_] = joined(history_.bins[bin_], step);
  }

  void add_value(size_t map, const Place& place, const LogLine& value) {
    if (!value.is_number() && !value.is_null()) return;
    std::vector<Band>& bands = history_.maps[map];
    const auto [band, is_new_band] = band_numbers_[map].try_emplace(std::string(place.kind), bands.size());
    if (is_new_band) bands.push_back({one_line(place.kind), {}});
    const auto [row, is_new_row] = bands[band->second].rows.try_emplace(place.layer);
    if (is_new_row) row->second.fill(NAN);
    const double number = finite_or_infinity(value.is_null() ? NAN : value.get<double>());
    row->second[bin_] = more_extreme(row->second[bin_], static_cast<float>(number), kDiagnostics[map]);
  }

  void widen_bins() {
    steps_per_bin_ *= 2;
    join_pairs(history_.bins, {}, joined);
    for (size_t map = 0; map < kDiagnostics.size(); ++map) {
      const auto join = [&](float a, float b) { return more_extreme(a, b, kDiagnostics[map]); };
      for (Band& band : history_.maps[map]) {
        for (auto& [layer, row] : band.rows) join_pairs(row, NAN, join);
      }
    }
  }

  History& history_;
  std::array<std::map<std::string, size_t>, kDiagnostics.size()> band_numbers_;
  double steps_per_bin_ = 1;
  size_t bin_ = 0;
};

}  // namespace

History read_losses(const std::filesystem::path& folder) {
  History history;
  StepLine before;
  for_each_step(folder / "metrics.jsonl", [&](const StepLine& line) {
    if (const std::optional<double> loss = number_at(line.values, "loss")) {
      history.losses.push_back({line.step, finite_or_infinity(*loss)});
      history.batch_tokens.push_back((line.tokens - before.tokens) / (line.step - before.step));
    }
    before = {line.step, line.tokens};
  });
  history.spikes = find_spikes(history.losses);
  return history;
}

void read_diagnostics(const std::filesystem::path& folder, History& history) {
  Binner binner(history);
  const int64_t damaged = for_each_step(folder / kDiagnosticsLog, [&](const StepLine& line) { binner.add(line); });
  if (damaged == 0) return;
  warn(fmt::format("{}: left out {} that cannot be read as the next step", (folder / kDiagnosticsLog).string(),
                   counted(damaged, "line")));
}

// The window is centred, so that it does not lag. It narrows towards the start, where the gradient shrinks fastest.
std::vector<NoiseScale> noise_scales(const History& history) {
  std::vector<StepBin> bins;
  std::ranges::copy_if(history.bins, std::back_inserter(bins), [](const StepBin& bin) { return bin.noise_count > 0; });
  std::vector<NoiseScale> scales(bins.size());
  for (size_t i = 0; i < bins.size(); ++i) {
    const size_t reach = std::min((i + 1) / 2, 1 + bins.size() / 16);
    StepBin sum;
    for (size_t j = i - reach; j <= i + reach && j < bins.size(); ++j) sum = joined(sum, bins[j]);
    const bool is_known = sum.gradient_square > 0 && sum.trace > 0;
    scales[i] = {(bins[i].first_step + bins[i].last_step) / 2, is_known ? sum.trace / sum.gradient_square : NAN};
  }
  return scales;
}

}  // namespace lathe
