#include "apps/train/log/event_file.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "tests/apps/workspace.h"

namespace lathe {
namespace {

std::string hex_of(const std::string& bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (const unsigned char byte : bytes) hex.append({kDigits[byte / 16], kDigits[byte % 16]});
  return hex;
}

// The bytes are those of TensorBoard's own writer, from bench/check_tensorboard.py --record.
TEST(EventRecords, AreThoseOfTensorBoard) {
  const std::string line =
      R"({"step":300,"tokens":614400,"loss":2.5,"lr":0.001,"skipped":true,"expert_load":[[1,2]],"grad_norm":null})";
  EXPECT_EQ(hex_of(opening_records(1.75e9) + scalars_record(1.75e9 + 0.5, 300, line)),
            "1800000000000000a37f4b220900000060b813da411a0d627261696e2e4576656e743a324a7029a20d000000000000003c37"
            "b8340900000060b813da413a020801efa7fc454700000000000000bac3fb9b0900002060b813da4110ac022a390a0d0a0674"
            "6f6b656e7315000016490a0b0a046c6f737315000020400a090a026c72156f12833a0a100a09677261645f6e6f726d150000"
            "c07f4a55efa4");
}

// The events of a file, without their framing and their wall times.
std::vector<std::string> events_of(const std::string& records) {
  constexpr size_t kHeader = 12;
  constexpr size_t kWallTime = 9;
  constexpr size_t kChecksum = 4;
  std::vector<std::string> events;
  for (uint64_t at = 0, length = 0; at + kHeader <= records.size(); at += kHeader + length + kChecksum) {
    std::memcpy(&length, &records[at], sizeof(length));
    events.push_back(hex_of(records.substr(at + kHeader + kWallTime, length - kWallTime)));
  }
  return events;
}

class Events : public Workspace {
 protected:
  // In the order in which TensorBoard reads them.
  Words files(const std::string& run = "run") const {
    Words names;
    for (const auto& file : std::filesystem::directory_iterator(dir / run)) {
      if (file.path().extension() == ".lathe") names.push_back(run + "/" + file.path().filename().string());
    }
    std::ranges::sort(names);
    return names;
  }

  // The newest file drops what follows `start`, and has the logged steps after that.
  void expect_steps_after(int start, const std::string& run = "run") const {
    std::string expected = opening_records(0, start > 0 ? start + 1 : 0);
    std::ifstream metrics(dir / run / "metrics.jsonl");
    int step = 0;
    for (std::string line; std::getline(metrics, line);) {
      if (++step > start) expected += scalars_record(0, step, line);
    }
    EXPECT_EQ(events_of(read(files(run).back())), events_of(expected));
  }
};

TEST_F(Events, AResumeAddsOnlyItsOwnStepsAndARestartEmptiesTheRest) {
  ASSERT_TRUE(succeeds(train({"train.stop_after=6"})));
  expect_steps_after(0);
  const std::string first = files().at(0);
  const std::string written = read(first);
  dir.write("run/events.out.tfevents.1.other", "from another program");

  std::filesystem::remove_all(dir / "run/checkpoints/step_00000006");  // so that steps 5 and 6 are taken again
  ASSERT_TRUE(succeeds(train()));
  expect_steps_after(4);
  EXPECT_EQ(read(first), written);
  EXPECT_EQ(events_of(read(files().at(1))).at(1), "10053a020801");  // step 5, and a session's start

  ASSERT_TRUE(succeeds(train({"--restart", "train.steps=3"})));
  expect_steps_after(0);
  EXPECT_EQ(read(first) + read(files().at(1)), "");
  EXPECT_EQ(read("run/events.out.tfevents.1.other"), "from another program");
}

TEST_F(Events, ABranchOrARunThatLostThemGetsAllItsSteps) {
  ASSERT_TRUE(succeeds(train({"train.stop_after=3"})));
  ASSERT_TRUE(succeeds(train({"out=branch", "train.resume_from=run"})));
  expect_steps_after(0, "branch");
  std::filesystem::remove(dir / files().at(0));
  ASSERT_TRUE(succeeds(train()));
  expect_steps_after(0);
}

}  // namespace
}  // namespace lathe
