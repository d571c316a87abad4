#include "apps/train/log/step_log.h"

#include <gtest/gtest.h>

#include "runtime/io/file.h"
#include "tests/support/compare.h"
#include "tests/support/temp_dir.h"

namespace lathe {
namespace {

std::string lines_up_to(int last) {
  std::string text;
  for (int step = 1; step <= last; ++step) text += R"({"step":)" + std::to_string(step) + "}\n";
  return text;
}

TEST(StepLog, IsCutBackToAnyStepOfALongFile) {
  const TempDir dir;
  for (const int step : {0, 1, 77, 20'000, 39'999, 40'000}) {
    const std::filesystem::path path = dir.write("log", lines_up_to(40'000) + R"({"step":4)");
    StepLog(path, step).write(step + 1, R"({"step":)" + std::to_string(step + 1) + "}");
    EXPECT_TRUE(read_file(path, 1 << 20) == lines_up_to(step + 1)) << step;
  }
}

TEST(StepLog, ADamagedNumberCostsNoOtherLine) {
  const TempDir dir;
  for (const char* ending : {"\n", "\r\n"}) {
    for (int damaged = 1; damaged <= 9; ++damaged) {
      for (const char* number : {"0", "2", "5", "6", "70", "x"}) {
        std::string text;
        for (int step = 1; step <= 9; ++step) {
          text += R"({"step":)" + (step == damaged ? number : std::to_string(step)) + R"(,"was":)" +
                  std::to_string(step) + "}" + ending;
        }
        const std::string tail = StepLog::find_tail(dir.write("log", text), 6).text;
        const int kept = tail.at(tail.size() - 2) - '0';
        // A line whose number has become 6 passes for step 6, which keeps more lines but loses none.
        const bool passes_for_six = damaged > 6 && number == std::string("6");
        EXPECT_TRUE(kept == (passes_for_six ? damaged : 6) || (damaged == 6 && kept == 5)) << text << kept;
      }
    }
  }
}

TEST(StepLog, WritingTheLastStepAgainReplacesItsLine) {
  const TempDir dir;
  StepLog log(dir.write("log", lines_up_to(2)), 2);
  log.write(2, R"({"step":2,"a":10})");
  log.write(2, R"({"step":2,"a":1})");
  log.write(3, R"({"step":3})");
  EXPECT_EQ(read_file(dir / "log", 100), "{\"step\":1}\n{\"step\":2,\"a\":1} \n{\"step\":3}\n");
}

TEST(StepLog, LosesNothingThatItCannotRead) {
  const TempDir dir;
  const std::string noted = "a note\n" + lines_up_to(2);
  StepLog(dir.write("noted", noted), 2).write(3, R"({"step":3})");
  EXPECT_EQ(read_file(dir / "noted", 100), "a note\n" + lines_up_to(3));

  EXPECT_EQ(StepLog(dir.write("quoted", "{\"step\": \"2\"}\n"), 2).tail().step, 2);

  std::string wide;
  for (const char c : lines_up_to(2)) wide += {c, '\0'};
  for (const std::string& text : {wide, '\0' + wide}) {
    EXPECT_TRUE(mentions(input_error_of([&] { StepLog(dir.write("wide", text), 2); }), {"wide", "save it as UTF-8"}));
    EXPECT_EQ(read_file(dir / "wide", 100), text);
  }
}

TEST(StepLog, KeepsTheStepsAroundABlankLine) {
  const TempDir dir;
  StepLog(dir.write("log", "{\"step\":1}\n\n{\"step\":2}\n{\"step\":3}\n"), 2).write(3, R"({"step":3})");
  EXPECT_EQ(read_file(dir / "log", 100), lines_up_to(3));
}

TEST(StepLog, ALastLineWithoutItsEndCountsOnlyIfItIsWhole) {
  const TempDir dir;
  const std::string cut = lines_up_to(1) + R"({"step":2,"params":{"a":{"norm":1}})";
  EXPECT_EQ(StepLog(dir.write("cut", cut), 2).tail().step, 1);
  EXPECT_EQ(read_file(dir / "cut", 100), lines_up_to(1));
  EXPECT_EQ(StepLog(dir.write("whole", cut + "}"), 2).tail().step, 2);
  EXPECT_EQ(read_file(dir / "whole", 100), cut + "}\n");
}

}  // namespace
}  // namespace lathe
