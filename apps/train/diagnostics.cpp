#include "apps/train/diagnostics.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "apps/train/session.h"
#include "data/loader.h"
#include "dist/spectra.h"
#include "optim/element/sums.h"
#include "optim/groups.h"
#include "runtime/base/integer.h"
#include "runtime/profile.h"

namespace lathe {
namespace {

// The whole batch's inputs or targets. Of D ranks in a stage, rank j mod D has micro-batch j as its (j / D)-th.
std::vector<int32_t> gather_rows(const Session& session, const std::vector<int32_t>& mine, int64_t rows) {
  const TrainConfig& train = session.config.train;
  const int64_t ranks = session.plan.grid.data_parallel;
  const auto shares = session.world.all_gather(session.world.rank() < ranks ? mine : std::vector<int32_t>());
  const int64_t size = train.micro_batch_size * train.seq_len;
  std::vector<int32_t> all(rows * train.seq_len);
  for (int64_t j = 0; j < rows / train.micro_batch_size; ++j) {
    std::copy_n(shares[j % ranks].begin() + j / ranks * size, size, all.begin() + j * size);
  }
  return all;
}

// Micro-batches whose weighted losses add up to the mean loss of some rows.
struct Split {
  std::vector<RowRange> rows;
  std::vector<float> weights;
  int64_t distinct = 0;  // the rest repeat the last of these
};

// Only reproducible mode lets ranks sit out a round in every layout. Otherwise they share the last micro-batch's
// weight.
Split split_rows(const Session& session, RowRange all) {
  const int64_t size = session.config.train.micro_batch_size;
  Split split;
  split.distinct = ceil_div(all.count, size);
  const int64_t count = round_up(split.distinct, session.plan.reproducible ? 1 : session.plan.grid.data_parallel);
  for (int64_t j = 0; j < count; ++j) {
    const int64_t first = std::min(j, split.distinct - 1) * size;
    const int64_t rows = std::min(size, all.count - first);
    const int64_t copies = j + 1 < split.distinct ? 1 : count - split.distinct + 1;
    split.rows.push_back({all.first + first, rows});
    split.weights.push_back(static_cast<float>(rows) / static_cast<float>(all.count * copies));
  }
  return split;
}

// Leaves the gradients in the store. These passes also measure the layers, since the step's own must stay as they are:
// an attention kernel that reports logits may round otherwise.
Statistics run_micro_batches(Session& session, const Batch& batch, const Split& split) {
  const auto data = [&](int64_t j) {
    const RowRange& rows = split.rows[j];
    const auto upload = [&](std::span<const int32_t> tokens) {
      return Tensor::from_ints(session.device(), {rows.count, batch.seq_len},
                               tokens.subspan(rows.first * batch.seq_len, rows.count * batch.seq_len));
    };
    return MicroBatch{upload(batch.inputs), upload(batch.targets)};
  };
  return session.parallel->weighted_backward(split.weights,
                                             session.stages(TransformerStages::Goal::measured_objective, data));
}

// Consumes the gradients, as a step would. Frozen parameters do not count, as in grad_norm.
double take_squared_gradient(Session& session) {
  ParamStore& store = session.weights.store();
  const Registry& registry = session.weights.registry();
  const std::vector<ParamSettings> settings = param_settings(session.config.optimizer, registry);
  std::vector<TrainedShard> trained;
  for (const Shard& shard : store.shards()) {
    if (settings[shard.param].rule != nullptr) trained.push_back({shard, &registry.params()[shard.param], {}});
  }
  store.finish_gradients();
  double total = 0;
  for (const auto& [unit, sums] : squared_norms(SegmentTable(store.device(), trained), store, false))
    total += sums.first;
  return total;
}

// Takes the first `micro_batches` into account. Until the end, activation_rms holds sums of squares.
void add_to_layers(LayerDiagnostics& layers, const Statistics& statistics, int64_t micro_batches, int64_t heads) {
  const int64_t blocks = std::ssize(layers.max_logit);
  const std::vector<float>& squares = statistics.at("stream_squares");  // [micro-batches, blocks]
  const std::vector<float>& logits = statistics.at("max_logits");       // [micro-batches, blocks, H]
  for (int64_t i = 0; i < micro_batches * blocks; ++i) layers.activation_rms[i % blocks] += squares[i];
  for (int64_t i = 0; i < micro_batches * blocks * heads; ++i) {
    double& largest = layers.max_logit[i / heads % blocks];
    if (logits[i] > largest || std::isnan(logits[i])) largest = logits[i];
  }
}

// The gradient g of n tokens has E |g|^2 = |G|^2 + tr(Sigma) / n. Solved from n and n / 2, as in appendix A.1 of
// McCandlish et al. (arXiv:1812.06162).
GradientNoise noise_from(double whole_square, double half_square, int64_t tokens) {
  return {2 * whole_square - half_square, static_cast<double>(tokens) * (half_square - whole_square)};
}

}  // namespace

BatchMeasures measure_batch(Session& session, const Batch& share, int64_t rows) {
  const Span span("diagnostics");
  const ModelConfig& model = session.config.model;
  const Batch batch{rows, session.config.train.seq_len, gather_rows(session, share.inputs, rows),
                    gather_rows(session, share.targets, rows)};
  const int64_t blocks = model.layers + model.mtp_layers();
  BatchMeasures measures{rows * batch.seq_len, {std::vector<double>(blocks), std::vector<double>(blocks, -INFINITY)}};

  // Weighted by their rows, unequal halves have the expected square of equal ones.
  double half_square = 0;
  for (const RowRange& half : {RowRange{0, rows / 2}, RowRange{rows / 2, rows - rows / 2}}) {
    if (half.count == 0) continue;
    const Split split = split_rows(session, half);
    add_to_layers(measures.layers, run_micro_batches(session, batch, split), split.distinct, model.heads);
    half_square += take_squared_gradient(session) * static_cast<double>(half.count) / static_cast<double>(rows);
  }
  if (rows > 1) measures.half_square = half_square;
  for (double& value : measures.layers.activation_rms) {
    value = std::sqrt(value / static_cast<double>(measures.tokens * model.dim));
  }
  return measures;
}

Diagnostics diagnose_step(Session& session, const BatchMeasures& measures, const StepResult& update) {
  const Span span("diagnostics");
  Diagnostics diagnostics{measures.layers};
  if (measures.half_square) {
    const double whole_square = update.skipped ? NAN : update.grad_norm * update.grad_norm;
    diagnostics.noise = noise_from(whole_square, *measures.half_square, measures.tokens);
  }

  std::map<std::string, double> ratios;
  for (const auto& [name, values] : update.params) ratios[name] = values.at("update_norm") / values.at("weight_norm");
  const std::map<int, Spectrum> spectra = measure_spectra(session.weights, *session.parallel);
  const std::vector<ParamInfo>& params = session.weights.registry().params();
  for (int i = 0; i < std::ssize(params); ++i) {
    ParamDiagnostics param{params[i].name};
    if (ratios.contains(param.name)) param.update_over_weight = ratios.at(param.name);
    if (spectra.contains(i)) {
      param.spectral_norm = spectra.at(i).spectral_norm;
      param.stable_rank = spectra.at(i).stable_rank;
    }
    if (param.update_over_weight || param.spectral_norm) diagnostics.params.push_back(std::move(param));
  }
  return diagnostics;
}

}  // namespace lathe
