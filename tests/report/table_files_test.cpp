#include "apps/report/table_files.h"

#include "tests/apps/workspace.h"
#include "tests/report/made_up.h"

namespace lathe {
namespace {

std::vector<TitledTable> ranking() {
  return {{"At 5% of it",
           {{"arm", false, {"muon", "adam_mini", "sgd"}},
            {"loss", true, {"9.5", "10.25", "diverged"}},
            {"speed-up", true, {"1.00×", "1.20×", ""}},
            {"ms", true, {"2.5*", "12", "3e-4"}},
            {"notes", false, {"", "lr at edge, other data", "other data"}}}}};
}

std::vector<TitledTable> named(const std::string& name) { return {{"", {{"arm", false, {name}}}}}; }

TEST(TableFiles, LatexAlignsNumbersMarksTheBestAndLettersTheNotes) {
  EXPECT_TRUE(mentions(latex_file(ranking()), {R"(\caption{At 5\% of it.})", R"(\begin{tabular}{@{}lrrr@{}}
\toprule
arm & loss & speed-up & ms \\
\midrule
muon & {\fontseries{b}\selectfont 9.5}\phantom{5} & 1.00$\times$ & 2.5{*} \\
adam\_mini\textsuperscript{a,b} & 10.25 & {\fontseries{b}\selectfont 1.20$\times$} & 12\phantom{.5{*}} \\
sgd\textsuperscript{b} & diverged &  & 3e-4 \\
\bottomrule)",
                                               R"(\textsuperscript{a}\,lr at edge.
\textsuperscript{b}\,other data.
{*} Timed while)"}));
}

TEST(TableFiles, MarkdownIsAPaddedTableWithTheBestInBold) {
  EXPECT_TRUE(mentions(markdown_file(ranking()), {R"(### At 5% of it

|  arm         |      loss  |   speed-up  |     ms  |  notes                   |
|  :--         |       --:  |        --:  |    --:  |  :--                     |
|  muon        |   **9.5**  |      1.00×  |  2.5\*  |                          |
|  adam\_mini  |     10.25  |  **1.20×**  |     12  |  lr at edge, other data  |
|  sgd         |  diverged  |             |   3e-4  |  other data              |

\* Timed while)"}));
}

TEST(TableFiles, AnyColumnCanHaveABest) {
  const Table table = {{"small", false, {"1.2× [1.1, 1.3]", "1.4× [0.9, 1.5]"}}, {"large", false, {"1.1×", "1.1×"}}};
  const TitledTable titled{"", table, {}, {"small", "large"}};
  EXPECT_EQ(titled.best_cells(table[0]), (std::vector{false, true}));
  EXPECT_EQ(titled.best_cells(table[1]), (std::vector{false, false}));
  EXPECT_EQ(titled.best_cells({"small", false, {"withheld", "1.0×", "0.3×"}}), std::vector(3, false));
}

TEST(TableFiles, NamesStayText) {
  const std::string name = "[*_%&#${}\\~^|<>`]--\n";
  EXPECT_TRUE(mentions(latex_file(named(name)),
                       {R"({[}{*}\_\%\&\#\$\{\}\textbackslash{}\textasciitilde{}\textasciicircum{}\textbar{})"
                        R"(\textless{}\textgreater{}\textasciigrave{}]-{}-  \\)"}));
  EXPECT_TRUE(mentions(markdown_file(named(name)), {R"(|  \[\*\_%\&\#\${}\\\~^\|\<\>\`\]--   |)"}));
  EXPECT_TRUE(mentions(latex_file(named("β学ö")),
                       {R"(\providecommand{\lathechar})", R"($\beta$\lathechar{学}{5B66}\lathechar{ö}{00F6} \\)"}));
  EXPECT_TRUE(mentions(markdown_file(named("β学ö")), {"β学ö"}));
}

using TableFilesCommand = Workspace;

TEST_F(TableFilesCommand, ReplaceAnEarlierReportsAndNoOthers) {
  write_run(dir / "runs/a", {.loss = 2});
  write_run(dir / "runs/b", {.lr = 0.02});
  ASSERT_TRUE(succeeds(lathe({"report", "runs/b", "--to", "out"})));
  ASSERT_TRUE(succeeds(lathe({"report", "runs", "--to", "out"})));
  EXPECT_TRUE(mentions(read("out/table.tex"), {"Final validation loss, 40K tokens", "\\selectfont 2.0000}"}));
  EXPECT_TRUE(mentions(read("out/table.md"), {"Final validation loss, 40K tokens", "**2.0000**"}));

  for (const std::string name : {"table.tex", "table.md"}) {
    dir.write("runs/a/" + name, "my own\n");
    const auto before = snapshot("runs");
    EXPECT_TRUE(fails(2, lathe({"report", "runs/a"}), {name + " is not from an earlier report"}));
    EXPECT_EQ(snapshot("runs"), before);
  }
}

}  // namespace
}  // namespace lathe
