#include "apps/report/page.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "apps/report/assets.h"
#include "apps/report/output.h"
#include "apps/report/svg.h"
#include "apps/report/tables.h"
#include "apps/report/text.h"
#include "apps/version.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

std::string element(std::string_view tag, std::string_view text, const std::string& attributes = "") {
  return fmt::format("<{0}{1}>{2}</{0}>", tag, attributes, escape_markup(text));
}

std::string series_attributes(int series) {
  return attribute("class", series_style(series)) + attribute("data-series", std::to_string(series));
}

std::string table_html(const Table& table, const std::function<int(size_t row)>& series_of) {
  const auto style = [](const Column& column) {
    if (column.heading == "arm" || column.heading == "notes") return attribute("class", column.heading);
    return column.is_number ? attribute("class", "n") : "";
  };
  std::string html = R"(<div class="scroll"><table><thead><tr>)";
  for (const Column& column : table) html += element("th", column.heading, column.is_number ? style(column) : "");
  html += "</tr></thead><tbody>\n";
  for (size_t row = 0; row < table.at(0).cells.size(); ++row) {
    html += fmt::format("<tr{}>", series_attributes(series_of(row)));
    for (const Column& column : table) html += element("td", column.cells[row], style(column));
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>\n";
}

std::string configurations_html(const Comparison& comparison) {
  std::string html = "<h3>Each arm's best configuration</h3>\n";
  for (const Entry& entry : comparison.entries) {
    const Run& run = entry.winner();
    if (run.config_yaml.empty() || (run.is_trial && !run.loss)) continue;
    html += fmt::format("<details{}><summary>{} {}</summary>{}{}</details>\n", series_attributes(entry.series),
                        element("span", entry.arm, attribute("class", "arm")), element("code", searched_values(run)),
                        element("p", run.name + "/config.yaml"), element("pre", run.config_yaml));
  }
  return html;
}

std::string notes_html(const std::vector<std::string>& notes) {
  std::string html;
  for (const std::string& note : notes) html += element("li", note);
  return html.empty() ? "" : fmt::format(R"(<ul class="caveats">{}</ul>)", html);
}

std::string switches_html(const Findings& findings) {
  std::string html = R"(<nav aria-label="Arms to show">)";
  for (size_t i = 0; i < findings.arms.size(); ++i) {
    html += element("button", findings.arms[i], series_attributes(static_cast<int>(i)));
  }
  return html + R"(<button id="show-all">Show all</button></nav>)";
}

std::string section_html(const std::string& heading, const std::string& content) {
  return content.empty() ? "" : fmt::format("<section>{}{}</section>\n", element("h2", heading), content);
}

std::string folded_html(const std::string& heading, const std::string& content) {
  return fmt::format("<details>{}{}</details>\n", element("summary", heading), content);
}

std::string scaling_html(const std::vector<ScalingSection>& scaling, const Figures& figures) {
  std::string html;
  std::string others;
  for (const ScalingSection& section : scaling) {
    std::string content;
    for (const Chart& chart : section.charts) {
      content += element("h3", chart.title);
      content += table_html(scaling_table(chart), [&](size_t row) { return chart.trends[row].series; });
      if (figures.by_chart.contains(chart.name)) content += figures_html({figures.by_chart.at(chart.name)});
    }
    content += notes_html(section.notes);
    if (section.is_summary) {
      html += section_html(section.heading, content);
    } else {
      others += folded_html(section.heading, content);
    }
  }
  return html + section_html("Scaling at the other budgets", others);
}

std::string ranking_html(const Comparison& comparison) {
  return table_html(ranking_table(comparison), [&](size_t row) { return comparison.entries[row].series; });
}

// Without sizes, the first comparison leads.
std::string budgets_html(const Findings& findings, const std::vector<ScalingSection>& scaling, const Figures& figures) {
  std::string html = findings.comparisons.empty() ? notes_html(findings.notes) : "";
  for (size_t i = 0; i < findings.comparisons.size(); ++i) {
    const Comparison& comparison = findings.comparisons[i];
    html += section_html(comparison.budget > 0 ? "At " + comparison.label() : "Runs of several lengths",
                         ranking_html(comparison) + (i == 0 ? notes_html(findings.notes) : "") +
                             figures_html(figures.by_comparison[i]) + configurations_html(comparison));
    if (i > 0) continue;
    html += section_html("Over the budgets", figures_html(figures.over_budgets.at("")));
    html += scaling_html(scaling, figures);
  }
  return html;
}

// With sizes, scaling leads, and the many figures of single budgets are folded away.
std::string sizes_html(const Findings& findings, const std::vector<ScalingSection>& scaling, const Figures& figures) {
  std::string html = scaling_html(scaling, figures) + section_html("Notes", notes_html(findings.notes));
  for (const Size& size : findings.sizes) {
    std::string content;
    for (size_t i = 0; i < findings.comparisons.size(); ++i) {
      const Comparison& comparison = findings.comparisons[i];
      if (comparison.size != size.name) continue;
      content += element("h3", comparison.label()) + ranking_html(comparison);
      content += folded_html("Figures and configurations",
                             figures_html(figures.by_comparison[i]) + configurations_html(comparison));
    }
    const std::string over_budgets = figures_html(figures.over_budgets.at(size.name));
    if (!over_budgets.empty()) content += folded_html("Over the budgets", over_budgets);
    html += section_html(size.name.empty() ? "Other runs" : "Size " + size.label(), content);
  }
  return html;
}

std::string summary_of(const Collection& all, const Findings& findings) {
  std::vector<std::string> parts = {counted(std::ssize(findings.arms), "arm"), counted(std::ssize(all.runs), "run")};
  if (!findings.comparisons.empty()) {
    const Run& best = findings.comparisons[0].entries[0].winner();
    const auto is_same_size = [&](const Run& run) { return !run.parameters || run.parameters == best.parameters; };
    if (best.parameters && std::ranges::all_of(all.runs, is_same_size)) {
      parts.push_back(format_count(*best.parameters) + " parameters");
    }
  }
  parts.push_back("ranked by final " + all.metric());
  return join(parts, " · ");
}

}  // namespace

std::string figures_html(const std::vector<Figure>& figures) {
  std::string html;
  for (const Figure& figure : figures) {
    html += fmt::format("<figure>{}<figcaption>figures/{}.svg</figcaption></figure>\n", figure.svg, figure.name);
  }
  return html;
}

std::string make_page(const Collection& all, const Findings& findings, const std::vector<ScalingSection>& scaling,
                      const Figures& figures) {
  std::string html =
      fmt::format(R"(<!DOCTYPE html>
{}
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
{}<style>{}{}</style></head>
<body><header>{}{}<p class="hint">Point at a figure for its values. Click an arm to hide it, or double-click to see it
alone.</p></header>
{}<main>
)",
                  kReportSignature, element("title", all.title + " · lathe report"), kFigureStyle, kPageStyle,
                  element("h1", all.title), element("p", summary_of(all, findings)), switches_html(findings));
  html += findings.has_sizes() ? sizes_html(findings, scaling, figures) : budgets_html(findings, scaling, figures);
  html += figures.history_section;
  if (!all.runs.empty()) {
    std::map<std::string, int> series;
    for (const std::string& arm : findings.arms) series.emplace(arm, static_cast<int>(series.size()));
    const auto series_of = [&](size_t row) { return series.at(all.runs[row].arm); };
    html += fmt::format("<section><h2>All runs</h2><details><summary>{}; results.csv has more columns</summary>\n{}",
                        counted(std::ssize(all.runs), "run"), table_html(runs_table(all.runs), series_of));
    html += "</details></section>";
  }
  return html + fmt::format("</main>{}<div id=\"tip\" hidden></div>\n<script>{}</script></body></html>\n",
                            element("footer", fmt::format("lathe {}", version())), kPageScript);
}

}  // namespace lathe
