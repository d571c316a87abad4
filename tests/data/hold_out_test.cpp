// What `data prepare` holds out, and what a run takes for held out.
#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include "tests/data/data_workspace.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

using HoldOut = DataWorkspace;

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

TEST_F(HoldOut, WholeDocumentsComeFromEverywhereAndSoDoTheFirstOfThem) {
  std::vector<std::string> documents;
  std::string input;
  for (int i = 0; i < 12'000; ++i) {
    documents.push_back(std::string(5 + i * i % 90, "xyz"[i / 4000]) + std::to_string(i));
    input += json_line(documents.back() + "\n");
  }
  dir.write("a.jsonl", input);
  ASSERT_TRUE(succeeds(prepare({"a.jsonl", "--out", "set", "--val-fraction", "0.05", "--shard-tokens", "70000"})));
  const std::string train = text_in("set/train_");
  const std::string val = text_in("set/val_");
  EXPECT_NEAR(static_cast<double>(val.size()) / static_cast<double>(train.size() + val.size()), 0.05, 0.001);
  for (const std::string& part : {val, val.substr(0, val.size() / 3)}) {
    for (const char kind : {'x', 'y', 'z'}) {
      EXPECT_NEAR(static_cast<double>(std::ranges::count(part, kind)) / static_cast<double>(part.size()), 0.31, 0.1);
    }
  }
  const std::vector<std::string> lines = lines_of(val);
  const std::set<std::string> held(lines.begin(), lines.end());
  EXPECT_EQ(std::erase_if(documents, [&](const std::string& document) { return held.contains(document); }),
            lines.size());
  EXPECT_TRUE(lines_of(train) == documents);
}

TEST_F(HoldOut, KindsThatTakeTurnsAreAllHeldOut) {
  std::string input;
  for (int i = 0; i < 5000; ++i) input += json_line(std::string(20, static_cast<char>('a' + i % 5)));
  ASSERT_TRUE(succeeds(prepare({dir.write("a.jsonl", input), "--out", "set", "--val-fraction", "0.2"})));
  const std::string val = text_in("set/val_");
  for (const char kind : std::string("abcde")) EXPECT_NEAR(std::ranges::count(val, kind), 4000, 1000) << kind;
}

TEST_F(HoldOut, LongDocumentsGivePiecesThatSplitNoCharacter) {
  const std::array<std::string, 2> letters = {"é", "€"};
  for (const std::string& letter : letters) {
    std::string text;
    while (text.size() < 300'000) text += letter;
    dir.write("in/" + letter + ".txt", text);
  }
  ASSERT_TRUE(succeeds(prepare({"in", "--out", "set", "--val-fraction", "0.1"})));
  const std::string val = text_in("set/val_");
  EXPECT_EQ(val.size() + text_in("set/train_").size(), 600'000);
  for (const std::string& letter : letters) {
    EXPECT_NEAR(std::ranges::count(val, letter[0]) * letter.size(), 30'000, 4000);
  }
  EXPECT_TRUE(text_of("again.txt", val) == val);  // which refuses what is not UTF-8
}

TEST_F(HoldOut, AnyFractionOfATinyInputLosesNothing) {
  dir.write("a.jsonl", json_line("abcde") + json_line("") + json_line("f") + json_line("ghijklmnopqrst"));
  for (const char* fraction : {"0.001", "0.25", "0.5", "0.9"}) {
    ASSERT_TRUE(succeeds(prepare({"a.jsonl", "--out", "set", "--force", "--val-fraction", fraction})));
    std::string all = text_in("set/train_") + text_in("set/val_");
    std::ranges::sort(all);
    EXPECT_EQ(all, "abcdefghijklmnopqrst");
    EXPECT_TRUE(exists("set/train_000000.bin") && exists("set/val_000000.bin")) << fraction;
  }
  EXPECT_TRUE(mentions(text_of("a.txt", ""), {"status 2", "no text"}));
  EXPECT_TRUE(fails(2, prepare({dir.write("a.txt", "x"), "--out", "other"}), {"none of the 1 tokens for training"}));
  EXPECT_TRUE(fails(2, prepare({"train.txt", "t*.txt", "--out", "other"}), {"train.txt", "more than once"}));
}

TEST_F(HoldOut, TrainingDataIsRefusedForValidationInAnyGuise) {
  fs::create_hard_link(dir / "train.txt", dir / "link.txt");
  dir.write("copy.txt", read("train.txt"));
  dir.write("both.txt", read("train.txt") + read("val.txt"));
  ASSERT_TRUE(succeeds(prepare({"train.txt", "--out", "set", "--val-fraction", "0.3"})));
  EXPECT_TRUE(fails(2, train({"data.val=[val.txt, link.txt]"}), {"link.txt is in data.train too", "not held out"}));
  EXPECT_TRUE(fails(2, train({"data.val={a: val.txt, b: copy.txt}"}), {"data.val.b", "a copy of train.txt"}));
  EXPECT_TRUE(fails(2, train({"data.train=set/*.bin", "data.val=set"}), {"val_000000.bin is in data.train too"}));
  EXPECT_TRUE(fails(2, train({"data.val=set"}), {"passages"}));
  EXPECT_TRUE(fails(2, train({"data.train={a: {files: copy.txt, weight: 1}, b: {files: both.txt, weight: 1}}"}),
                    {"2 of 2 passages"}));
  EXPECT_TRUE(fails(2, lathe({"sweep", "tiny.yaml", "data.val=copy.txt", "sweep={arms: {a: {}}}"}), {"not held out"}));
  EXPECT_FALSE(exists("run"));
}

TEST_F(HoldOut, AResumeWithOtherDataIsCheckedAgain) {
  dir.write("copy.txt", read("train.txt"));
  ASSERT_TRUE(succeeds(train({"data.val=null", "train.stop_after=2"})));
  EXPECT_TRUE(fails(2, train({"data.val=copy.txt", "--force"}), {"not held out"}));
  EXPECT_TRUE(fails(2, train({"data.val=copy.txt", "--restart"}), {"not held out"}));
}

}  // namespace
}  // namespace lathe
