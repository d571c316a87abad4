#include "apps/report/history_section.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "apps/report/history_figures.h"
#include "apps/report/svg.h"
#include "apps/report/text.h"
#include "runtime/base/log.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

// No further run is drawn once either is reached.
constexpr int kMostRunsDrawn = 40;
constexpr size_t kMostBytesDrawn = 6 << 20;

struct Candidate {
  const Run* run = nullptr;
  int series = 0;
  size_t turn = 0;  // each arm gets its first run of either kind drawn before any gets a second
};

// Among an arm's diverged runs the lowest learning rate goes first: it tells most about where the limit comes from.
std::vector<Candidate> candidates_of(const Findings& findings) {
  std::vector<Candidate> candidates;
  std::map<std::pair<int, bool>, size_t> turns;
  std::set<const Run*> seen;
  for (const Comparison& comparison : findings.comparisons) {
    for (const Entry& entry : comparison.entries) {
      std::vector<const Run*> runs = entry.trials;
      runs.insert(runs.end(), entry.seeds.begin(), entry.seeds.end());
      std::ranges::stable_sort(runs, {}, [](const Run* run) { return run->number("optimizer.lr").value_or(0); });
      for (const Run* run : runs) {
        const bool diverged = run->status == "diverged";
        const bool is_wanted = diverged || !run->is_trial || run == &entry.winner();
        if (!is_wanted || run->folder.empty() || !seen.insert(run).second) continue;
        candidates.push_back({run, entry.series, turns[{entry.series, diverged}]++});
      }
    }
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::turn);
  return candidates;
}

// "steps-muon-diverged-": safe as the start of a file's name, also where case does not count.
std::string unused_prefix(const Run& run, std::set<std::string>& used) {
  std::string stem = (run.is_trial ? run.arm : run.name).substr(0, 48);
  for (char& c : stem) c = std::isalnum(static_cast<unsigned char>(c)) != 0 ? static_cast<char>(std::tolower(c)) : '_';
  if (run.is_trial && run.status == "diverged") stem += "-diverged";
  std::string prefix = fmt::format("steps-{}-", stem);
  for (int copy = 2; !used.insert(prefix).second; ++copy) prefix = fmt::format("steps-{}-{}-", stem, copy);
  return prefix;
}

class Section {
 public:
  explicit Section(ReportFiles& files) : files_(files) {}

  void add(const Candidate& candidate) {
    const Run& run = *candidate.run;
    History history = read_losses(run.folder);
    std::error_code unreachable;
    if (history.spikes.empty() && !std::filesystem::is_regular_file(run.folder / kDiagnosticsLog, unreachable)) return;
    const std::string facts = fmt::format("{}, {}", run.status, describe_spikes(history.spikes));
    std::string content = "<p>Not drawn, to keep the page small. <code>lathe report</code> on its folder draws it.</p>";
    if (drawn_ < kMostRunsDrawn && html_.size() < kMostBytesDrawn) {
      read_diagnostics(run.folder, history);
      if (history.spikes.empty() && history.measured_steps == 0) return;
      content = draw(run, history, fmt::format("{}: {}.", shorten(run.name, 64), facts));
    }
    html_ += fmt::format(
        R"(<details class="{}" data-series="{}"{}><summary><span class="arm">{}</span> <code>{}</code>)"
        "</summary>{}</details>\n",
        series_style(candidate.series), candidate.series, html_.empty() ? " open" : "", escape_markup(run.arm),
        escape_markup(run.name == run.arm ? facts : facts + " · " + run.name), content);
  }

  std::string html() const {
    return html_.empty() ? "" : fmt::format("<section><h2>Loss spikes and diagnostics</h2>\n{}</section>\n", html_);
  }

 private:
  std::string draw(const Run& run, const History& history, const std::string& subtitle) {
    ++drawn_;
    const std::string prefix = unused_prefix(run, prefixes_);
    std::vector<Figure> figures = history_figures(history, subtitle);
    for (Figure& figure : figures) files_.figures[figure.name.insert(0, prefix)] = figure.svg;
    return figures_html(figures);
  }

  ReportFiles& files_;
  std::string html_;
  std::set<std::string> prefixes_;
  int drawn_ = 0;
};

}  // namespace

std::string history_section(const Findings& findings, ReportFiles& files) {
  Section section(files);
  for (const Candidate& candidate : candidates_of(findings)) {
    try {
      section.add(candidate);
    } catch (const InputError& error) {
      warn(fmt::format("{}; the report lacks this run's diagnostics", error.what()));
    }
  }
  return section.html();
}

}  // namespace lathe
