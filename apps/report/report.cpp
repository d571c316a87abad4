#include "apps/report/report.h"

#include <fmt/core.h>

#include "apps/report/figures.h"
#include "apps/report/output.h"
#include "apps/report/page.h"
#include "apps/report/tables.h"
#include "apps/report/text.h"
#include "apps/terminal.h"

namespace lathe {
namespace {

// The first comparison's figures have plain names, which a document can link to.
Figures draw_figures(const Findings& findings, const std::string& metric, ReportFiles& files) {
  const auto keep = [&](std::vector<Figure> figures, const std::string& suffix) {
    std::erase_if(figures, [](const Figure& figure) { return figure.svg.empty(); });
    for (Figure& figure : figures) files.figures[figure.name += suffix] = figure.svg;
    return figures;
  };
  Figures figures;
  figures.over_budgets = keep({{"speed-up-by-budget", speed_up_by_budget_figure(findings)},
                               {"loss-by-budget", loss_by_budget_figure(findings, metric)}},
                              "");
  for (const Comparison& comparison : findings.comparisons) {
    const bool is_first = figures.by_comparison.empty();
    const Figure sensitivity{"lr-sensitivity", sensitivity_figure(comparison, "optimizer.lr", metric)};
    std::vector<Figure> drawn = {sensitivity};
    if (is_first || comparison.entries.size() > 1) {  // otherwise only the baseline ran at this budget
      drawn = {{"final-loss", final_loss_figure(comparison, metric)},
               {"speed-up", speed_up_figure(comparison, findings.baseline)},
               {"loss-by-tokens", loss_by_tokens_figure(comparison)},
               {"loss-by-time", loss_by_time_figure(comparison)},
               sensitivity,
               {"fallback-lr-sensitivity", sensitivity_figure(comparison, "optimizer.fallback.lr", metric)},
               {"cost", cost_figure(comparison)}};
    }
    const std::string suffix = comparison.budget > 0 ? fmt::format("-{}", comparison.budget) : "-runs";
    figures.by_comparison.push_back(keep(drawn, is_first ? "" : suffix));
  }
  return figures;
}

}  // namespace

void write_report(const std::vector<std::filesystem::path>& folders, const std::filesystem::path& out,
                  const std::optional<std::string>& baseline) {
  const Collection all = collect_runs(folders);
  const Findings findings = compare_runs(all, baseline);
  const std::string metric = all.metric();
  ReportFiles files;
  files.page = make_page(all, findings, draw_figures(findings, metric, files));
  files.csv = results_csv(all, findings);
  const std::filesystem::path page = save_report(out, files);

  for (const Comparison& comparison : findings.comparisons) {
    print_line(fmt::format("Final {}, {}\n{}\n", metric, comparison.label(), as_text(ranking_table(comparison))));
  }
  for (const std::string& note : findings.notes) print_line(note);
  print_line(fmt::format("wrote {}, results.csv and {}", page.string(), counted(std::ssize(files.figures), "figure")));
}

}  // namespace lathe
