// What a report knows about one run.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "apps/sweep/record.h"
#include "apps/train/log/curves.h"

namespace lathe {

// Values by dotted key.
using Facts = std::map<std::string, std::string>;

// What runs must have in common for their losses, or their times, to be comparable.
enum class Aspect : uint8_t { build, data, model, hardware };
inline constexpr std::array kAspects = {Aspect::build, Aspect::data, Aspect::model, Aspect::hardware};
const char* name_of(Aspect aspect);

struct Run {
  // From its folder. Most of these are empty for a trial that failed at its start.
  std::string status = "running";  // or finished, stopped, diverged or failed
  std::filesystem::path folder;
  std::string config_yaml;
  Facts settings;
  std::map<Aspect, Facts> aspects;
  std::string optimizer;
  int64_t optimizer_from_step = 0;  // in a branch that changed it; the metrics up to there are the parent's
  int64_t seed = 0;
  int64_t planned_steps = 0;
  int64_t planned_tokens = 0;  // if its length is given as train.tokens
  int64_t budget = 0;          // its total tokens when it ends
  bool has_validation_data = false;
  std::optional<int64_t> parameters;
  int64_t non_embedding_parameters = 0;
  double flops_per_token = 0;          // of training
  std::optional<int64_t> state_bytes;  // one copy of the optimizer's state, however it is sharded
  std::optional<int64_t> started_at;   // in seconds since 1970, if it was started only once
  LoggedMetrics metrics;

  // From its sweep, or from the runs beside it.
  std::string name;
  std::string arm;
  std::string size;  // its name in sweep.sizes, or empty
  bool is_trial = false;
  bool is_repeat = false;  // a winner's settings under another seed
  bool is_winner = false;
  std::vector<std::string> searched;  // keys of `settings`
  std::vector<std::string> edges;     // a winner's keys that are at the end of the range tried
  std::string cause;                  // why it diverged or failed
  bool shared_hardware = false;
  std::vector<Aspect> unusual;   // the aspects in which it differs from most runs; for the model, from most of its size
  std::optional<double> loss;    // the final one, by which runs are ranked
  std::optional<Target> target;  // its sweep's, once all trials have ended

  bool diverged_or_failed() const { return status == "diverged" || status == "failed"; }
  bool has_logged_its_end() const;
  // Its status, or "unknown" if it has finished and has no final loss.
  std::string outcome() const { return status == "finished" && !loss ? "unknown" : status; }
  // Empty, or absent, if it has no such setting.
  std::string setting(const std::string& key) const;
  std::optional<double> number(const std::string& key) const;
  // False if either does not record that aspect.
  bool differs_from(const Run& other, Aspect aspect) const;
};

using Runs = std::vector<const Run*>;

// The first run that has the most common values of that aspect, or nullptr if no run records it.
const Run* usual_run(const Runs& runs, Aspect aspect);

bool holds_run(const std::filesystem::path& folder);

// Takes no lock and writes nothing. Throws InputError if config.yaml cannot be read.
Run read_run(const std::filesystem::path& folder);

}  // namespace lathe
