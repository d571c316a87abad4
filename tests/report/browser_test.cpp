// Opens a report in headless Chromium, where drive_page.js points and clicks.
#include <fmt/core.h>
#include <unistd.h>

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
};

TEST_F(Browser, ShowsValuesAndHidesArms) {
  MadeUpSweep sweep(dir / "sweep");
  sweep.add_winner("</script><img src=x onerror=\"document.title='run'\">", {.loss = 3});
  for (int i = 1; i < 16; ++i) sweep.add_winner(fmt::format("arm{}", i), {.loss = 3 + 0.05 * i});
  sweep.add("arm1", {.lr = 1, .steps_done = 3, .status = "diverged"});
  sweep.save();
  ASSERT_TRUE(succeeds(lathe({"report", "sweep"})));

  const std::string driver = read_file(source_dir() / "tests/data_files/drive_page.js", 1 << 20);
  const std::string page = open(read("sweep/report.html") + "<script>" + driver + "</script>");
  const size_t body = page.find("<body");
  ASSERT_NE(body, std::string::npos) << read("browser.log");
  EXPECT_EQ(page.substr(body, page.find("</body>") - body), "<body>all is as expected");
}

}  // namespace
}  // namespace lathe
