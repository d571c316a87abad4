#include "apps/train/event_file.h"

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
  // Returns the file's name.
  std::string expect_one_file_that_mirrors(int steps) const {
    std::string expected = opening_records(0);
    std::ifstream metrics(dir / "run/metrics.jsonl");
    int step = 0;
    for (std::string line; std::getline(metrics, line);) expected += scalars_record(0, ++step, line);
    EXPECT_EQ(step, steps);

    std::vector<std::string> names;
    for (const auto& file : std::filesystem::directory_iterator(dir / "run")) {
      if (file.path().extension() == ".lathe") names.push_back(file.path().filename());
    }
    EXPECT_EQ(names.size(), 1);
    EXPECT_EQ(events_of(read("run/" + names.at(0))), events_of(expected));
    return names[0];
  }
};

TEST_F(Events, MirrorTheMetricsAcrossAResumeAndARestart) {
  ASSERT_TRUE(succeeds(train({"train.stop_after=6"})));
  const std::string first = expect_one_file_that_mirrors(6);
  dir.write("run/events.out.tfevents.1.other", "from another program");

  std::filesystem::remove_all(dir / "run/checkpoints/step_00000006");  // so that steps 5 and 6 are taken again
  ASSERT_TRUE(succeeds(train()));
  const std::string second = expect_one_file_that_mirrors(8);
  EXPECT_GT(second, first);

  ASSERT_TRUE(succeeds(train({"--restart", "train.steps=3"})));
  EXPECT_GT(expect_one_file_that_mirrors(3), second);
  EXPECT_TRUE(exists("run/events.out.tfevents.1.other"));
}

}  // namespace
}  // namespace lathe
