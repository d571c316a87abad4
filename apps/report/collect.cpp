#include "apps/report/collect.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>
#include <tuple>

#include "apps/report/output.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"
#include "apps/sweep/record.h"
#include "runtime/base/log.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLevelsSearched = 3;

// Appends the sweeps and runs at or below `folder`.
void search(const fs::path& folder, int levels, std::vector<fs::path>& found) {
  if (holds_sweep(folder) || holds_run(folder)) return found.push_back(folder);
  if (levels == 0) return;
  std::set<fs::path> children;
  std::error_code unreachable;
  for (const fs::directory_entry& child : fs::directory_iterator(folder, unreachable)) {
    if (child.is_directory(unreachable)) children.insert(child.path());
  }
  for (const fs::path& child : children) search(child, levels - 1, found);
}

std::vector<fs::path> find_sources(const std::vector<fs::path>& folders) {
  std::vector<fs::path> found;
  for (const fs::path& folder : folders) {
    std::error_code unreachable;
    if (!fs::is_directory(folder, unreachable)) {
      reject("{} is not a folder; name the `out` of a sweep or of a run", folder.string());
    }
    const size_t before = found.size();
    search(folder, kMostLevelsSearched, found);
    // `runs/*` also matches the report that the same command wrote before.
    if (found.size() == before && (!holds_report(folder) || (found.empty() && &folder == &folders.back()))) {
      reject("{} holds no sweep and no run; name the `out` of one, or a folder above some", folder.string());
    }
  }
  std::set<fs::path> seen;
  std::erase_if(found, [&](const fs::path& source) { return !seen.insert(fs::canonical(source)).second; });
  return found;
}

std::string last_parts(const fs::path& folder, int count) {
  fs::path rest = fs::absolute(folder).lexically_normal();
  if (!rest.has_filename()) rest = rest.parent_path();
  fs::path name = rest.filename();
  while (--count > 0 && (rest = rest.parent_path()).has_filename()) name = rest.filename() / name;
  return one_line(name.string());
}

// Each folder's name, with enough of its parents to make it unique.
std::vector<std::string> names_of(const std::vector<fs::path>& sources) {
  std::vector<std::string> names(sources.size());
  std::map<std::string, int> uses;
  for (int parts = 1; parts <= 8; ++parts) {
    for (size_t i = 0; i < sources.size(); ++i) {
      if (uses[names[i]] != 1) names[i] = last_parts(sources[i], parts);
    }
    uses.clear();
    for (const std::string& name : names) ++uses[name];
  }
  return names;
}

std::string unused_name(const std::string& wanted, std::set<std::string>& used) {
  std::string name = wanted;
  for (int copy = 2; !used.insert(name).second; ++copy) name = fmt::format("{} ({})", wanted, copy);
  return name;
}

// The sweep's record overrides the folder, and is enough for a trial that has none.
Run read_trial(const fs::path& sweep, const TrialRecord& trial) {
  Run run;
  try {
    if (holds_run(sweep / trial.folder)) run = read_run(sweep / trial.folder);
  } catch (const InputError& error) {
    warn(fmt::format("{}; the report has only what the sweep recorded of this trial", error.what()));
  }
  run.name = one_line(trial.folder);
  run.status = name_of(trial.state);
  run.size = one_line(trial.size);
  run.seed = trial.seed;
  run.budget = trial.tokens;
  run.is_trial = true;
  run.is_repeat = trial.role == TrialRole::repeat;
  run.cause = one_line(trial.cause);
  run.shared_hardware = trial.shared_hardware;
  if (trial.state == TrialState::finished) run.loss = trial.loss;
  for (const Setting& value : trial.values) {
    run.searched.push_back(one_line(value.key));
    run.settings.try_emplace(run.searched.back(), one_line(value.value));
  }
  return run;
}

void add_arm(const fs::path& sweep, const std::vector<const TrialRecord*>& trials, const ArmRecord& arm,
             std::vector<Run>& runs) {
  const size_t first = runs.size();
  std::string optimizer;
  for (const TrialRecord* trial : trials) {
    Run& run = runs.emplace_back(read_trial(sweep, *trial));
    if (!run.optimizer.empty()) optimizer = run.optimizer;
    const auto winner = std::ranges::find(arm.winners, trial->folder, &Winner::folder);
    run.is_winner = winner != arm.winners.end();
    if (run.is_winner) run.edges = winner->edges;
  }
  for (size_t i = first; i < runs.size(); ++i) {
    if (runs[i].optimizer.empty()) runs[i].optimizer = optimizer;
  }
}

// `prefix` distinguishes its trials from those of other sweeps, and also its arms where their names clash.
void add_sweep(const fs::path& sweep, const std::string& prefix, std::set<std::string>& arms, Collection& all) {
  const SweepRecord record = read_sweep_record(sweep);
  all.has_unfinished_sweep |= !record.is_complete;
  all.pending_trials += std::ranges::count(record.trials, TrialState::pending, &TrialRecord::state);
  if (record.target && !all.target_loss) all.target_loss = record.target->loss;
  for (const std::string& size : record.sizes) all.sizes.push_back(one_line(size));
  std::map<std::string, std::vector<const TrialRecord*>> started;
  for (const TrialRecord& trial : record.trials) {
    if (trial.state != TrialState::pending) started[trial.arm].push_back(&trial);
  }
  for (const ArmRecord& arm : record.arms) {
    const std::string own = one_line(arm.name);
    const std::string name = unused_name(arms.contains(own) ? prefix + own : own, arms);
    const size_t first = all.runs.size();
    add_arm(sweep, started[arm.name], arm, all.runs);
    for (Run& run : std::span(all.runs).subspan(first)) {
      run.arm = name;
      run.name.insert(0, prefix);
      if (record.is_complete) run.target = record.target;
    }
  }
}

// All that the seeds of one arm have in common.
auto all_but_seed(const Run& run) {
  Facts settings = run.settings;
  for (const char* key : {"out", "seed", "train.stop_after", "train.max_minutes"}) settings.erase(key);
  return std::tuple(run.budget, run.aspects, settings);
}

// "muon-s*" for muon-s1 and muon-s2.
std::string common_name(const std::vector<Run*>& seeds) {
  std::string prefix = seeds[0]->name;
  for (const Run* run : seeds) prefix.erase(std::ranges::mismatch(prefix, run->name).in1, prefix.end());
  return seeds.size() == 1 || prefix.empty() ? seeds[0]->name : one_line(prefix + "*");
}

// Each plain run is an arm. Runs that differ only in their seed share one; a seed's second run joins a second arm.
void form_arms(std::vector<Run>& plain, std::set<std::string>& arms) {
  struct Kind {
    std::vector<size_t> groups;
    std::map<int64_t, size_t> runs_by_seed;
  };
  std::map<decltype(all_but_seed({})), Kind> kinds;
  std::vector<std::vector<Run*>> groups;
  for (Run& run : plain) {
    Kind& kind = kinds[all_but_seed(run)];
    const size_t copy = kind.runs_by_seed[run.seed]++;
    run.is_repeat = copy < kind.groups.size();
    run.is_winner = !run.is_repeat;
    if (run.is_winner) {
      kind.groups.push_back(groups.size());
      groups.emplace_back();
    }
    groups[kind.groups[copy]].push_back(&run);
  }
  for (const std::vector<Run*>& group : groups) {
    const std::string arm = unused_name(common_name(group), arms);
    for (Run* run : group) run->arm = arm;
  }
}

// Runs do not record their host, so two that ran at once on the same kind of device may have shared it.
void mark_overlaps(std::vector<Run>& plain) {
  constexpr double kClockResolution = 1;
  const auto end_of = [](const Run& run) { return static_cast<double>(*run.started_at) + run.metrics.seconds; };
  std::multimap<int64_t, Run*> by_start;
  for (Run& run : plain) {
    if (run.started_at) by_start.emplace(*run.started_at, &run);
  }
  std::map<Facts, Run*> last_to_end;  // of the runs so far, by hardware
  for (const auto& [start, run] : by_start) {
    Run*& last = last_to_end[run->aspects.at(Aspect::hardware)];
    if (last != nullptr && std::min(end_of(*run), end_of(*last)) - static_cast<double>(start) > kClockResolution) {
      run->shared_hardware = last->shared_hardware = true;
    }
    if (last == nullptr || end_of(*run) > end_of(*last)) last = run;
  }
}

bool ends_without_validation(const Run& run) {
  return run.status == "finished" && !run.loss && !run.has_validation_data && run.has_logged_its_end() &&
         !run.metrics.ends_in_validation;
}

// Absent if the log lacks the last step's loss. An earlier loss is no substitute.
std::optional<double> logged_final_loss(const Run& run, bool of_validation) {
  if (!run.has_logged_its_end()) return std::nullopt;
  if (!of_validation) return run.metrics.train_loss;
  return run.metrics.ends_in_validation ? run.metrics.val_loss : std::nullopt;
}

void set_final_losses(Collection& all) {
  all.ranks_by_validation = std::ranges::none_of(all.runs, ends_without_validation);
  for (Run& run : all.runs) {
    if (run.status != "finished") continue;
    if (!all.ranks_by_validation || !run.loss) run.loss = logged_final_loss(run, all.ranks_by_validation);
    if (!run.loss) {
      run.cause = "metrics.jsonl lacks the loss of the last step";
      warn(fmt::format("{}: {}, so the run is not ranked; restore that file, or measure it with `lathe eval`", run.name,
                       run.cause));
    }
    if (run.loss && !std::isfinite(*run.loss)) {
      run.loss.reset();
      run.status = "diverged";
      run.cause = "the last validation loss is not finite";
    }
  }
}

// A plain run belongs to the first size that has its model.
void join_sizes(const Collection& all, std::vector<Run>& plain) {
  for (const std::string& size : all.sizes) {
    const Run* usual = usual_run(all.runs_of(size), Aspect::model);
    for (Run& run : plain) {
      if (usual != nullptr && run.size.empty() && !run.differs_from(*usual, Aspect::model)) run.size = size;
    }
  }
}

// Leaves each size that has a run, once, and the empty one last.
void list_sizes(Collection& all) {
  std::set<std::string> unlisted;
  for (const Run& run : all.runs) unlisted.insert(run.size);
  std::erase_if(all.sizes, [&](const std::string& size) { return unlisted.erase(size) == 0; });
  all.sizes.insert(all.sizes.end(), unlisted.rbegin(), unlisted.rend());
}

void mark_unusual(Collection& all, Aspect aspect) {
  for (const Runs& peers : all.peers(aspect)) {
    const Run* usual = usual_run(peers, aspect);
    for (const Run* run : peers) {
      if (usual != nullptr && run->differs_from(*usual, aspect))
        all.runs[run - all.runs.data()].unusual.push_back(aspect);
    }
  }
}

}  // namespace

Runs Collection::runs_of(const std::string& size) const {
  Runs found = addresses(runs);
  std::erase_if(found, [&](const Run* run) { return run->size != size; });
  return found;
}

std::vector<Runs> Collection::peers(Aspect aspect) const {
  if (aspect != Aspect::model) return {addresses(runs)};
  return mapped(sizes, [&](const std::string& size) { return runs_of(size); });
}

Collection collect_runs(const std::vector<fs::path>& folders) {
  const std::vector<fs::path> sources = find_sources(folders);
  const std::vector<std::string> names = names_of(sources);
  Collection all;
  all.title = folders.size() == 1 ? last_parts(folders[0], 1) : list_some(names);
  std::set<std::string> arms;
  std::vector<Run> plain;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (holds_sweep(sources[i])) {
      add_sweep(sources[i], sources.size() > 1 ? names[i] + "/" : "", arms, all);
      continue;
    }
    try {
      plain.emplace_back(read_run(sources[i])).name = names[i];
    } catch (const InputError& error) {
      if (std::ranges::count(folders, sources[i]) > 0) throw;  // it was asked for by name
      warn(fmt::format("{}; the report leaves that run out", error.what()));
    }
  }
  if (plain.empty() && all.runs.empty() && arms.empty()) reject("none of those runs can be read; name others");
  form_arms(plain, arms);
  mark_overlaps(plain);
  join_sizes(all, plain);
  all.runs.insert(all.runs.end(), plain.begin(), plain.end());
  list_sizes(all);
  set_final_losses(all);
  for (const Aspect aspect : kAspects) mark_unusual(all, aspect);
  return all;
}

}  // namespace lathe
