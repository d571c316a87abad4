#include "apps/screen.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "tests/apps/workspace.h"

namespace lathe {
namespace {

std::string at_width(int columns, const std::string& text) { return lay_out(text, {.columns = columns}); }

TEST(Screen, WrapsBetweenWordsAndBelowALabelsText) {
  EXPECT_EQ(at_width(20, "error: one two three four five\n"), "error: one two three\n  four five\n");
  EXPECT_EQ(at_width(20, "model  one two three four\n"), "model  one two three\n       four\n");
  EXPECT_EQ(at_width(12, "a b c d key = 12"), "a b c d\n  key = 12");
  EXPECT_EQ(at_width(8, "ab 日本語"), "ab\n  日本語");
  EXPECT_EQ(at_width(8, "ab éèêëà"), "ab éèêëà");
}

TEST(Screen, NeverBreaksWhatIsCopied) {
  const TempDir dir;
  const std::string path = dir.write("my long notes.txt", "").string();
  for (const std::string& whole : Words{"`lathe data prepare --format raw`", "a/very/long/path/to/a/file.txt", path,
                                        "dist.zero_stage=2 train.recompute=false", "out='my own runs/the first'"}) {
    EXPECT_EQ(at_width(20, "see " + whole + ", then"), "see\n  " + whole + ",\n  then");
  }
  for (const char* line : {"use  lathe train CONFIG data.train=a", R"({"a":"one two three four five"})"}) {
    EXPECT_EQ(at_width(20, line), line);
  }
}

constexpr const char* kRanking =
    "#  arm        loss      state\n"
    "1  muon      1.402     3.9 MB\n"
    "2  adamw    11.678    17.3 MB\n";

TEST(Screen, NarrowsATableAndThenCutsIt) {
  EXPECT_EQ(at_width(29, kRanking), kRanking);
  EXPECT_EQ(at_width(25, kRanking),
            "#  arm      loss    state\n1  muon    1.402   3.9 MB\n2  adamw  11.678  17.3 MB\n");
  EXPECT_EQ(at_width(24, kRanking),
            "#  arm      loss\n1  muon    1.402\n2  adamw  11.678\n\n"
            "#  arm      state\n1  muon    3.9 MB\n2  adamw  17.3 MB\n");
}

TEST(Screen, WrapsATablesNotesOrListsThemApart) {
  const std::string table = "arm  loss  notes\na     1.5  one two three four\nb     2.5\n";
  EXPECT_EQ(at_width(22, table), "arm  loss  notes\na     1.5  one two\n           three four\nb     2.5\n");
  EXPECT_EQ(at_width(18, table), "arm  loss\na     1.5\nb     2.5\n\narm  notes\na    one two three\n     four\n");
}

TEST(Screen, MarksAHeadingAndTheBestRow) {
  EXPECT_EQ(lay_out(kRanking, {80, true}),
            "\x1b[1m#  arm        loss      state\x1b[0m\n\x1b[32m1  muon      1.402     3.9 MB\x1b[0m\n"
            "2  adamw    11.678    17.3 MB\n");
}

TEST(Screen, AProgressLineGrowsItsBarAndKeepsTheTimeLeft) {
  const auto line = [](int columns) { return progress_line("5/10 ", 0.5, "loss 1  fast  MFU  9s left", 26, columns); };
  EXPECT_EQ(line(45), "5/10 [=====     ] loss 1  fast  MFU  9s left");
  EXPECT_EQ(line(160).size(), 159U);
  EXPECT_EQ(line(31), "5/10 loss 1  fast  9s left");
  EXPECT_EQ(line(9), "5/10 los");
}

size_t widest_line(std::string text) {
  std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text);
  size_t widest = 0;
  for (std::string line; std::getline(lines, line);) {
    widest = std::max(widest, line.size() - (line.starts_with("\x1b[K") ? 3 : 0));
  }
  return widest;
}

class OnATerminal : public Workspace {
 protected:
  void SetUp() override {
    if (access("/dev/ptmx", R_OK | W_OK) != 0) GTEST_SKIP() << "this system has no pseudo-terminals";
  }

  // `out` is what the terminal got. A shell's `redirection` can give it stderr too, or instead.
  Outcome run(uint16_t columns, const Words& arguments, const Words& environment = {"NO_COLOR=1"},
              const std::string& redirection = "2>&1") const {
    const int screen = posix_openpt(O_RDWR | O_NOCTTY);
    const winsize size{24, columns, 0, 0};
    EXPECT_EQ(unlockpt(screen) + ioctl(screen, TIOCSWINSZ, &size), 0);
    const int terminal = open(ptsname(screen), O_WRONLY | O_NOCTTY);
    Process process(dir.path(), arguments,
                    {.environment = environment + Words{"COLUMNS=", "NO_COLOR="},
                     .stdout_to = terminal,
                     .launcher = {"sh", "-c", R"(exec "$0" "$@" )" + redirection}});
    close(terminal);
    std::string shown;
    std::array<char, 4096> buffer{};
    for (ssize_t count = 0; (count = ::read(screen, buffer.data(), buffer.size())) > 0;) {
      shown.append(buffer.data(), count);
    }
    close(screen);
    Outcome outcome = process.wait();
    outcome.out = shown;
    return outcome;
  }
};

TEST_F(OnATerminal, EveryCommandKeepsWithinTheWidth) {
  for (const Words& command : std::vector<Words>{{"help", "data", "prepare"},
                                                 {"train", "tiny.yaml", "optimizer.name=muon"},
                                                 {"train", "tiny.yaml", "model.wrong=1"},
                                                 {"report", "run"},
                                                 {"plan", "tiny.yaml", "--world-size", "2"}}) {
    const std::string shown = run(60, command).out;
    EXPECT_LE(widest_line(shown), 60U) << shown;
    EXPECT_GE(widest_line(shown), 50U) << shown;
  }
}

TEST_F(OnATerminal, TheWidthIsTheWindowsUnlessColumnsIsLess) {
  const Words command = {"train", "tiny.yaml", "model.wrong=1"};
  for (const auto& [window, variable, width] :
       {std::tuple{160, "", 160U}, {160, "70", 70U}, {70, "160", 70U}, {0, "100", 100U}, {0, "wide", 80U}}) {
    const size_t widest = widest_line(run(window, command, {"NO_COLOR=1", std::string("COLUMNS=") + variable}).out);
    EXPECT_TRUE(widest <= width && widest > width - 20) << widest << " for " << width;
  }
  const std::string piped = lathe(command, {.environment = {"COLUMNS=40"}}).err;
  EXPECT_EQ(std::ranges::count(piped, '\n'), 1);
}

TEST_F(OnATerminal, ColourIsForEachStreamThatWantsIt) {
  const Words warns = {"plan", "tiny.yaml", "optimizer.name=lion"};
  EXPECT_TRUE(mentions(run(80, warns, {}).out, {"\x1b[1;33mwarning:\x1b[0m ", "\x1b[1mrank "}));
  EXPECT_TRUE(mentions(run(80, {"wrong"}, {}).out, {"\x1b[1;31merror:\x1b[0m "}));
  for (const char* variable : {"NO_COLOR=1", "NO_COLOR=0", "TERM=dumb"}) {
    EXPECT_EQ(run(80, warns, {variable}).out.find('\x1b'), std::string::npos) << variable;
  }
  const Outcome only_out = run(40, warns, {}, "");
  EXPECT_TRUE(mentions(only_out.out, {"\x1b[1mrank "}));
  EXPECT_EQ(only_out.err, lathe(warns).err);
  EXPECT_TRUE(mentions(run(40, warns, {}, "2>&1 >log").out, {"\x1b[1;33mwarning:"}));
  EXPECT_EQ(read("log"), lathe(warns).out);
}

TEST_F(OnATerminal, AUsersTextSendsNoEscapes) {
  const std::string name = "a\x1b[2J.yaml";
  dir.write(name, "extends: tiny.yaml\noptimizer: {name: lion}\n");
  for (const char* more : {"seed=1", "model.\x1b[2J=1"}) {  // a warning, and an error
    const std::string shown = run(80, {"plan", name, more}, {}).out;
    EXPECT_TRUE(mentions(shown, {"\xef\xbf\xbd[2J"}));
    EXPECT_EQ(shown.find("\x1b[2J"), std::string::npos);
  }
}

using Help = Workspace;

TEST_F(Help, IsTheSameAsTheFlag) {
  for (const Words& command : std::vector<Words>{{}, {"train"}, {"data"}, {"data", "prepare"}, {"bench"}}) {
    const Outcome outcome = lathe(Words{"help"} + command);
    EXPECT_TRUE(succeeds(outcome));
    EXPECT_TRUE(mentions(outcome.out, {"Usage: lathe"}));
    EXPECT_EQ(outcome.out, lathe(command + Words{"--help"}).out);
  }
}

TEST_F(Help, OffersTheNearestCommand) {
  EXPECT_TRUE(fails(2, lathe({"help", "trian"}), {"did you mean train?", "`lathe help`"}));
  EXPECT_TRUE(fails(2, lathe({"help", "data", "prepar"}), {"did you mean prepare?", "`lathe help data`"}));
  EXPECT_TRUE(fails(2, lathe({"help", "prepare"}), {"did you mean data prepare?"}));
}

}  // namespace
}  // namespace lathe
