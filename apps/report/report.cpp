#include "apps/report/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "apps/report/figures.h"
#include "apps/report/history_section.h"
#include "apps/report/output.h"
#include "apps/report/page.h"
#include "apps/report/scaling_figure.h"
#include "apps/report/table_files.h"
#include "apps/report/tables.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"
#include "apps/terminal.h"

namespace lathe {
namespace {

// "-large", for a file's name. A name that is not plain gives way to the size's number.
std::string suffix_of(const Findings& findings, const std::string& size) {
  if (size.empty()) return "";
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-'; };
  if (size.size() <= 64 && std::ranges::all_of(size, is_plain)) return "-" + size;
  return fmt::format("-size+{}", &findings.size_named(size) - findings.sizes.data() + 1);
}

// Without sizes, the first comparison's files have plain names, which a document can link to.
std::string suffix_of(const Findings& findings, const Comparison& comparison) {
  if (!findings.has_sizes() && &comparison == findings.comparisons.data()) return "";
  return suffix_of(findings, comparison.size) +
         (comparison.budget > 0 ? fmt::format("-{}", comparison.budget) : "-runs");
}

Figures draw_figures(const Findings& findings, const std::vector<ScalingSection>& scaling, const std::string& metric,
                     ReportFiles& files) {
  const auto keep = [&](std::vector<Figure> figures, const std::string& suffix) {
    std::erase_if(figures, [](const Figure& figure) { return figure.svg.empty(); });
    for (Figure& figure : figures) files.figures[figure.name += suffix] = figure.svg;
    return figures;
  };
  Figures figures;
  for (const ScalingSection& section : scaling) {
    for (const Chart& chart : section.charts) {
      for (const Figure& figure : keep({{chart.name, scaling_figure(chart)}}, ""))
        figures.by_chart[chart.name] = figure;
    }
  }
  for (const Size& size : findings.sizes) {
    const Findings part = findings.within(size);
    figures.over_budgets[size.name] = keep({{"speed-up-by-budget", speed_up_by_budget_figure(part)},
                                            {"loss-by-budget", loss_by_budget_figure(part, metric)}},
                                           suffix_of(findings, size.name));
  }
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
    figures.by_comparison.push_back(keep(drawn, suffix_of(findings, comparison)));
  }
  figures.history_section = history_section(findings, files);
  return figures;
}

TitledTable titled(const Chart& chart) { return {chart.title, scaling_table(chart)}; }

TitledTable titled(const Comparison& comparison, const std::string& metric) {
  return {fmt::format("Final {}, {}", metric, comparison.label()), ranking_table(comparison)};
}

// With sizes, scaling comes first.
std::vector<TitledTable> all_tables(const Findings& findings, const std::vector<ScalingSection>& scaling,
                                    const std::string& metric) {
  std::vector<TitledTable> tables =
      mapped(findings.comparisons, [&](const Comparison& one) { return titled(one, metric); });
  for (const ScalingSection& section : scaling) {
    for (const Chart& chart : section.charts) tables.push_back(titled(chart));
  }
  if (findings.has_sizes()) std::ranges::rotate(tables, tables.begin() + std::ssize(findings.comparisons));
  return tables;
}

void print_table(const TitledTable& titled) {
  print_line(fmt::format("{}\n{}\n", titled.title, as_text(titled.table)));
}

void print_scaling(const std::vector<ScalingSection>& scaling) {
  for (const ScalingSection& section : scaling) {
    if (!section.is_summary) continue;
    for (const Chart& chart : section.charts) print_table(titled(chart));
    if (!section.notes.empty()) print_line(join(section.notes, "\n") + "\n");
  }
}

// With sizes, only the first table of each.
void print_findings(const Findings& findings, const std::vector<ScalingSection>& scaling, const std::string& metric) {
  if (findings.has_sizes()) print_scaling(scaling);
  std::set<std::string> sizes;
  int64_t left_out = 0;
  for (const Comparison& comparison : findings.comparisons) {
    if (sizes.insert(comparison.size).second || !findings.has_sizes()) {
      print_table(titled(comparison, metric));
    } else {
      ++left_out;
    }
  }
  if (!findings.has_sizes()) print_scaling(scaling);
  for (const std::string& note : findings.notes) print_line(note);
  if (left_out > 0) print_line(fmt::format("The page has the other budgets, in {}.", counted(left_out, "more table")));
}

}  // namespace

void write_report(const std::vector<std::filesystem::path>& folders, const std::filesystem::path& out,
                  const std::optional<std::string>& baseline) {
  const Collection all = collect_runs(folders);
  const Findings findings = compare_runs(all, baseline);
  const std::string metric = all.metric();
  const std::vector<ScalingSection> scaling = study_scaling(all, findings);
  ReportFiles files;
  files.page = make_page(all, findings, scaling, draw_figures(findings, scaling, metric, files));
  files.csv = results_csv(all, findings);
  const std::vector<TitledTable> tables = all_tables(findings, scaling, metric);
  files.latex = latex_file(tables);
  files.markdown = markdown_file(tables);
  const std::filesystem::path page = save_report(out, files);

  print_findings(findings, scaling, metric);
  print_line(fmt::format("wrote {}, results.csv, table.tex, table.md and {}", page.string(),
                         counted(std::ssize(files.figures), "figure")));
}

}  // namespace lathe
