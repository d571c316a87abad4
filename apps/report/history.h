// One run step by step: its losses, and its diagnostics.jsonl in bins of steps, so that any length fits in memory.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "apps/report/spikes.h"

namespace lathe {

inline constexpr size_t kStepBins = 128;

struct Diagnostic {
  const char* key;
  const char* title;
  bool is_by_layer;             // or else by parameter
  bool trouble_is_low = false;  // so a bin keeps its least value, and not its largest
};

inline constexpr std::array<Diagnostic, 5> kDiagnostics = {{
    {"activation_rms", "RMS of the activations", true},
    {"max_logit", "Largest attention logit", true},
    {"update_over_weight", "Update over weight", false},
    {"spectral_norm", "Spectral norm", false},
    {"stable_rank", "Stable rank", false, true},
}};

// The most extreme value in each bin. It is NaN where there is none, and infinity where one was not finite.
using BinnedRow = std::array<float, kStepBins>;

inline constexpr int kNoLayer = -1;

// One kind of parameter, such as "attention.query", or "" for the layers themselves.
struct Band {
  std::string kind;
  std::map<int, BinnedRow> rows;  // by layer; the embedding has only kNoLayer
};

// The measured steps that share a bin.
struct StepBin {
  double first_step = 0;  // 0 if there are none
  double last_step = 0;
  // Sums over those that measured the noise.
  double gradient_square = 0;
  double trace = 0;
  int64_t noise_count = 0;
};

struct History {
  std::vector<StepLoss> losses;
  std::vector<double> batch_tokens;  // of each of those steps
  std::vector<Spike> spikes;

  int64_t measured_steps = 0;
  std::array<StepBin, kStepBins> bins{};
  std::array<std::vector<Band>, kDiagnostics.size()> maps;  // each in the order of the file
};

inline constexpr const char* kDiagnosticsLog = "diagnostics.jsonl";

// Fills in the losses and their spikes, from metrics.jsonl.
History read_losses(const std::filesystem::path& folder);
// Fills in the rest. Warns of damaged lines, and leaves them out.
void read_diagnostics(const std::filesystem::path& folder, History& history);

struct NoiseScale {
  double step = 0;
  double tokens = 0;  // NaN where a smoothed estimate is not positive
};

// tr(Sigma) / |G|^2. Each of the two estimates is unbiased and their ratio is not, so they are smoothed first.
std::vector<NoiseScale> noise_scales(const History& history);

}  // namespace lathe
