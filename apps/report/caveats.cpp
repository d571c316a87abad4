#include "apps/report/caveats.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "apps/report/text.h"

namespace lathe {
namespace {

using Notes = std::vector<std::string>;

// "model.dim is 256, not 128".
std::string describe_difference(Facts actual, Facts usual) {
  for (const auto& [key, value] : usual) actual.try_emplace(key, "unset");
  std::vector<std::string> parts;
  for (const auto& [key, value] : actual) {
    const std::string& expected = usual.try_emplace(key, "unset").first->second;
    if (value != expected) parts.push_back(fmt::format("{} is {}, not {}", key, value, expected));
  }
  return join(parts, "; ");
}

void note_differences(const Runs& runs, Aspect aspect, Notes& notes) {
  constexpr size_t kMostKindsDescribed = 4;
  const Run* usual = usual_run(runs, aspect);
  if (usual == nullptr) return;
  std::map<Facts, std::vector<std::string>> kinds;
  for (const Run* run : runs) {
    if (run->differs_from(*usual, aspect)) kinds[run->aspects.at(aspect)].push_back(run->name);
  }
  if (kinds.size() > kMostKindsDescribed) {
    notes.push_back(fmt::format("The runs differ in {}, in {} ways; results.csv marks those unlike {}.",
                                name_of(aspect), kinds.size() + 1, usual->name));
    return;
  }
  for (const auto& [facts, names] : kinds) {
    notes.push_back(fmt::format("Other {} in {}: {}.", name_of(aspect), list_some(names),
                                describe_difference(facts, usual->aspects.at(aspect))));
  }
}

void mark_progress(Entry& entry) {
  const Run& winner = entry.winner();
  if (!entry.is_settled() && !winner.diverged_or_failed()) entry.marks.emplace_back("still tuning");
  if (!entry.loss && winner.planned_steps > 0 && entry.trials.size() == 1) {
    entry.marks.push_back(fmt::format("step {} of {}", winner.metrics.step, winner.planned_steps));
    const Curve& curve = entry.validation.empty() ? entry.training : entry.validation;
    if (!curve.empty() && !winner.diverged_or_failed() && winner.status != "finished")
      entry.marks.push_back("loss " + format_loss(curve.back().loss));
  }
  if (!entry.loss) return;
  std::map<std::string, int> lacking;
  for (const Run* run : entry.seeds) {
    if (!run->loss) ++lacking[run->outcome()];
  }
  for (const auto& [status, count] : lacking) {
    entry.marks.push_back(fmt::format("{} {}", counted(count, "seed"), status));
  }
}

void mark_entry(Entry& entry) {
  constexpr std::string_view kSection = "optimizer.";
  mark_progress(entry);
  if (const int64_t step = entry.winner().optimizer_from_step; step > 0) {
    entry.marks.push_back(fmt::format("new optimizer after step {}", step));
  }
  for (const std::string& key : entry.winner().edges) {
    entry.marks.push_back(one_line(key.substr(key.starts_with(kSection) ? kSection.size() : 0)) + " at edge");
  }
  std::set<Aspect> aspects;
  for (const Run* run : entry.seeds) aspects.insert(run->unusual.begin(), run->unusual.end());
  for (const Aspect aspect : aspects) entry.marks.push_back(fmt::format("other {}", name_of(aspect)));
}

void note_laws(const Findings& findings, Notes& notes) {
  std::string definition =
      fmt::format("Speed-up is the tokens, or the time, that {} would need for the same loss, over those used. ",
                  findings.baseline);
  for (const Size& size : findings.sizes) {
    const std::string where = size.name.empty() ? "" : " at " + size.name;
    if (!size.law.value) {
      notes.push_back(fmt::format("Speed-up over {}{} is withheld: {}.", findings.baseline, where, size.law.refusal));
      continue;
    }
    const ScalingLaw& law = *size.law.value;
    notes.push_back(fmt::format("{}Its fit{} from {} to {} tokens is loss = {:.4g} (tokens / {})^-{:.3f} + {:.4g}.",
                                std::exchange(definition, ""), where, format_tokens(law.least_tokens),
                                format_tokens(law.most_tokens), law.a, format_tokens(law.least_tokens), law.b, law.c));
  }
}

void note_speed_ups(const Findings& findings, Notes& notes) {
  if (findings.baseline.empty()) {
    notes.emplace_back("Speed-up is withheld: no arm is AdamW. --baseline names another arm to compare with.");
    return;
  }
  note_laws(findings, notes);
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> refusals;
  for (const Comparison& comparison : findings.comparisons) {
    for (const Entry& entry : comparison.entries) {
      if (entry.time_speed_up.refusal.empty()) continue;
      const std::string size = comparison.size.empty() ? "" : comparison.size + " ";
      refusals[{entry.speed_up.value ? "Speed-up in time" : "Speed-up", entry.time_speed_up.refusal}].push_back(
          fmt::format("{} at {}{}", entry.arm, size, format_tokens(static_cast<double>(entry.winner().budget))));
    }
  }
  for (const auto& [refusal, names] : refusals) {
    notes.push_back(fmt::format("{} is withheld for {}: {}.", refusal.first, list_some(names), refusal.second));
  }
}

void note_entries(const Findings& findings, Notes& notes) {
  bool lacks_noise = false;
  std::optional<double> widest_tie;
  bool has_edges = false;
  bool has_shared_times = false;
  for (const Comparison& comparison : findings.comparisons) {
    const std::vector<Entry>& entries = comparison.entries;
    lacks_noise |= !comparison.knows_noise && entries.size() > 1 && entries[1].loss;
    for (const Entry& entry : entries) {
      if (!entry.ties.empty()) widest_tie = std::max(widest_tie.value_or(0), entry.tie_margin);
      has_edges |= !entry.winner().edges.empty();
      has_shared_times |= (entry.shared_hardware && entry.optimizer_ms) || entry.time_speed_up.shared_hardware;
    }
    if (comparison.budget == 0) notes.emplace_back("Runs of different lengths are ranked together; see their tokens.");
  }
  if (widest_tie) {
    notes.push_back(
        fmt::format("≈ lists the ranks that are within seed noise of a row: the 95% interval of their difference "
                    "(Welch's), here as wide as ±{}, holds 0. That does not show them equal; more seeds narrow it.",
                    format_loss(*widest_tie)));
  }
  if (lacks_noise) notes.emplace_back("With one seed the noise is unknown, so a small difference may mean nothing.");
  if (has_edges) notes.emplace_back("A value at the edge of the range tried may not be the best one.");
  if (has_shared_times) notes.emplace_back("* marks times taken while other work may have shared the hardware.");
}

}  // namespace

void add_caveats(const Collection& all, Findings& findings) {
  for (Comparison& comparison : findings.comparisons) {
    for (Entry& entry : comparison.entries) mark_entry(entry);
  }

  Notes& notes = findings.notes;
  if (all.has_unfinished_sweep) {
    notes.push_back(fmt::format("The sweep is not complete: {} running and {} waiting.",
                                counted(std::ranges::count(all.runs, "running", &Run::status), "trial"),
                                all.pending_trials));
  }
  if (!all.ranks_by_validation) {
    notes.emplace_back("Not every run has a validation loss, so all are ranked by the training loss of their last 2%.");
  }
  note_entries(findings, notes);
  for (const Aspect aspect : kAspects) {
    for (const Runs& peers : all.peers(aspect)) note_differences(peers, aspect, notes);
  }
  if (findings.arms.size() > 1) note_speed_ups(findings, notes);
}

}  // namespace lathe
