// Opens reports in headless Chromium, where drive_page.js points and clicks, and check_figures.js measures.
#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>

#include "runtime/io/file.h"
#include "tests/apps/workspace.h"
#include "tests/report/made_up.h"
#include "tests/support/paths.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

class Browser : public Workspace {
 protected:
  void SetUp() override {
    fs::permissions(dir.path(), fs::perms::all);
    if (open(R"(<p id="a"></p><script>a.textContent = 6 * 7</script>)").find(">42<") == std::string::npos) {
      GTEST_SKIP() << "this needs a working `chromium`: " << read("browser.log");
    }
  }

  // The document after its scripts have run. Chromium's sandbox does not take root, so root runs it as nobody.
  std::string open(const std::string& html) const {
    fs::permissions(dir.write("page.html", html), fs::perms::others_read, fs::perm_options::add);
    const std::string command = fmt::format(
        "cd '{}' && HOME=$PWD timeout 120 {} chromium --headless --disable-gpu --no-first-run --user-data-dir=profile "
        "--disable-background-networking --disable-component-update --host-resolver-rules='MAP * ~NOTFOUND' "
        "--window-size=1200,900 --dump-dom \"file://$PWD/page.html\" >dom.html 2>browser.log",
        dir.path().string(), geteuid() == 0 ? "setpriv --reuid=65534 --regid=65534 --clear-groups" : "");
    return std::system(command.c_str()) == 0 ? read("dom.html") : "";
  }

  // What that script of tests/data_files leaves of the page's body.
  std::string run_script(const std::string& html, const char* name) const {
    const std::string script = read_file(source_dir() / "tests/data_files" / name, 1 << 20);
    const std::string page = open(html + "<script>" + script + "</script>");
    const size_t body = page.find("<body");
    return body == std::string::npos ? read("browser.log") : page.substr(body, page.find("</body>") - body);
  }
};

TEST_F(Browser, ShowsValuesAndHidesArms) {
  MadeUpSweep sweep(dir / "sweep");
  sweep.add_winner("</script><img src=x onerror=\"document.title='run'\">", {.loss = 3});
  for (int i = 1; i < 16; ++i) sweep.add_winner(fmt::format("arm{}", i), {.loss = 3 + 0.05 * i});
  sweep.add("arm1", {.lr = 1, .steps_done = 3, .status = "diverged"});
  sweep.save();
  ASSERT_TRUE(succeeds(lathe({"report", "sweep"})));

  EXPECT_EQ(run_script(read("sweep/report.html"), "drive_page.js"), "<body>all is as expected");
}

// Close losses, learning rates over three decades, trials that end far too high or diverge, and three budgets.
void write_crowded_sweep(const fs::path& out, int arms, const std::string& suffix) {
  MadeUpSweep sweep(out);
  for (int i = 0; i < arms; ++i) {
    const std::string arm = fmt::format("{}{}", i, i % 2 == 0 ? suffix : "");
    const std::string optimizer = i == 1 ? "adamw" : "lion";
    const double loss = 1.29 + 0.3 * std::pow(i / 28.0, 2);
    const double lr = 1e-4 * std::pow(10, i % 4);
    sweep.add_winner(arm, {.optimizer = optimizer, .loss = loss + 0.3, .lr = lr, .steps = 10});
    sweep.add_winner(arm, {.optimizer = optimizer, .loss = loss + 0.1, .lr = lr, .steps = 20});
    sweep.add_winner(arm, {.optimizer = optimizer, .loss = loss, .lr = lr});
    sweep.add(arm, {.optimizer = optimizer, .loss = loss + 0.01, .lr = lr, .seed = 2});
    sweep.add(arm, {.optimizer = optimizer, .loss = loss + 0.04, .lr = lr / 2});
    sweep.add(arm, {.optimizer = optimizer, .loss = i % 3 == 0 ? 3 : loss + 0.05, .lr = 2 * lr});
    if (i % 5 == 0) sweep.add(arm, {.optimizer = optimizer, .lr = 4 * lr, .steps_done = 3, .status = "diverged"});
  }
  sweep.save();
}

TEST_F(Browser, LabelsAreClearAndCurvesWholeWithFewArmsAndMany) {
  write_crowded_sweep(dir / "few", 4, "");
  write_crowded_sweep(dir / "many", 29, "-schedule_free");
  write_crowded_sweep(dir / "long", 9, "-WITH-MOMENTUM-and-a-warm-up-that-is-much-too-long-WWWWWWWWWWWWWWWWWWWW");
  std::string html = R"(<!DOCTYPE html><meta charset="utf-8">)";
  for (const std::string sweep : {"few", "many", "long"}) {
    ASSERT_TRUE(succeeds(lathe({"report", sweep})));
    for (const char* name : {"final-loss", "speed-up", "loss-by-tokens", "loss-by-time", "lr-sensitivity", "cost",
                             "loss-by-budget", "speed-up-by-budget"}) {
      const std::string path = fmt::format("{}/figures/{}.svg", sweep, name);
      html += fmt::format(R"(<figure title="{}">{}</figure>)", path, read(path));
    }
  }
  EXPECT_EQ(run_script(html, "check_figures.js"), "<body>24 figures are clean");
}

}  // namespace
}  // namespace lathe
