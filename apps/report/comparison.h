// The findings of a report, before they become tables and figures. They point into the Collection.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apps/report/bootstrap.h"
#include "apps/report/collect.h"
#include "apps/report/speed_up.h"

namespace lathe {

// One arm at one size and budget.
struct Entry {
  std::string arm;
  int series = 0;                  // the arm's number, which fixes its colour in every figure
  std::vector<const Run*> trials;  // those that tuned it
  std::vector<const Run*> seeds;   // the winner, or the best trial so far, and then its repeats

  std::vector<double> losses;  // of the seeds that finished
  std::optional<double> loss;  // their mean
  std::vector<int> ties;       // the ranks, from 1, of the entries that are within seed noise of it
  // Half-widths of 95% intervals for a difference in `loss`: the widest among the ties, and the one to the best entry.
  double tie_margin = 0;
  std::optional<double> margin_to_best;
  std::string verdict;  // against its sweep's target, if there is one: "passes (0.0052, n = 4)"

  Measure mean_loss;  // `loss`, with its draws
  Measure log_pace;   // the logarithm of its seconds per token
  Measure best_lr;    // if another size has a matching budget
  Measure speed_up;   // in tokens
  Measure time_speed_up;

  // Means over the seeds. Times come from those that had the hardware to themselves, if any did.
  Curve training;
  Curve validation;
  std::optional<double> step_ms;
  std::optional<double> optimizer_ms;
  bool shared_hardware = false;

  std::vector<std::string> marks;  // a few words each: "best lr at edge", "other data"

  const Run& winner() const { return *seeds.front(); }
  bool is_settled() const { return winner().is_winner; }
  // The standard deviation, given two seeds.
  std::optional<double> spread() const;
  // The final loss, or else why there is none: "diverged", "running".
  std::string outcome() const;
};

struct Comparison {
  int64_t budget = 0;          // 0 for plain runs of several lengths
  std::vector<Entry> entries;  // best first
  bool knows_noise = false;
  std::string size{};

  // "2.68B tokens", or "large, 2.68B tokens".
  std::string label() const;
};

// Runs without a size have one with an empty name.
struct Size {
  std::string name;
  const Run* model = nullptr;  // a run with its usual model, if any records one
  Estimate<ScalingLaw> law{};  // the baseline's

  // Without the embeddings, or 0 if unknown.
  double parameters() const { return model != nullptr ? static_cast<double>(model->non_embedding_parameters) : 0; }
  // "large (160K)", with those.
  std::string label() const;
};

// Comparisons of different sizes that have the same tokens per parameter, or else the same tokens.
struct Match {
  std::string label;                  // "20 tokens per parameter"
  std::vector<size_t> comparisons{};  // ascending
};

struct Findings {
  std::vector<Comparison> comparisons;  // by size; then by number of arms and by budget, descending
  std::vector<std::string> arms;        // by series
  std::string baseline;                 // an arm, or "" if none is AdamW
  std::vector<Size> sizes;
  std::vector<Match> matches;      // by ascending budget
  Estimate<ScalingLaw> law;        // that of the first size
  std::vector<std::string> notes;  // what a reader should know before trusting the results

  bool has_sizes() const { return !sizes.empty() && !sizes[0].name.empty(); }
  const Size& size_named(const std::string& name) const;
  // The comparisons of one size, for the figures over its budgets.
  Findings within(const Size& size) const;
};

// `baseline` names the arm that speed-ups refer to, in place of AdamW's. Throws InputError if there is no such arm.
Findings compare_runs(const Collection& all, const std::optional<std::string>& baseline,
                      Bootstrap bootstrap = Bootstrap());

}  // namespace lathe
