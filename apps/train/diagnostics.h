// What train.diagnostics_every measures, as docs/diagnostics.md defines it. None of it changes the run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lathe {

struct Batch;
struct Session;
struct StepResult;

// By block: the model's layers, and then any multi-token layers.
struct LayerDiagnostics {
  std::vector<double> activation_rms;
  std::vector<double> max_logit;
};

struct ParamDiagnostics {
  std::string name;
  std::optional<double> update_over_weight{};  // if the step updated it
  std::optional<double> spectral_norm{};       // these two of a matrix
  std::optional<double> stable_rank{};
};

// Unbiased estimates of |G|^2 and of tr(Sigma), for one token's gradient with mean G and covariance Sigma.
struct GradientNoise {
  double gradient_square = 0;
  double trace = 0;
};

struct Diagnostics {
  LayerDiagnostics layers;
  std::vector<ParamDiagnostics> params{};
  std::optional<GradientNoise> noise{};
};

// What has to be measured before the update.
struct BatchMeasures {
  int64_t tokens = 0;
  LayerDiagnostics layers{};
  std::optional<double> half_square{};  // the mean squared gradient norm of the batch's halves, if it has two
};

// All ranks call these two together, before and after step(), and get the same results.
// The first runs the step's batch of `rows` samples forward and backward, half by half. `share` is this rank's part.
BatchMeasures measure_batch(Session& session, const Batch& share, int64_t rows);
// `update` is that of a step with StepOptions::param_metrics.
Diagnostics diagnose_step(Session& session, const BatchMeasures& measures, const StepResult& update);

}  // namespace lathe
