// Full disks, read-only folders and damaged checkpoints.
#include <sys/resource.h>

#include <algorithm>
#include <csignal>

#include "apps/train/log/step_log.h"
#include "runtime/io/file.h"
#include "tests/faults/faulty_run.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Steps = std::vector<int64_t>;

// From step 2 to one save, which would prune the only checkpoint.
const Words& one_more_save() {
  static const Words words = {"train.stop_after=4", "train.keep_last=1"};
  return words;
}

class Disk : public FaultyRun {
 protected:
  // The distinct calls of that rank, in order.
  Words calls_of(int rank, const std::string& pattern) const {
    reset_to_step(2);
    EXPECT_TRUE(succeeds(train_with({.kind = "trace", .at = pattern, .rank = rank}, one_more_save())));
    Words calls;
    for (const std::string& call : hits()) {
      if (std::ranges::count(calls, call) == 0) calls.push_back(call);
    }
    return calls;
  }

  void unseal() const {
    fs::permissions(dir / "run", fs::perms::owner_write, fs::perm_options::add);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(dir / "run")) {
      fs::permissions(entry.path(), fs::perms::owner_write, fs::perm_options::add);
    }
  }

  void expect_to_survive(const Fault& fault, std::string_view cause) const {
    SCOPED_TRACE("rank " + std::to_string(fault.rank) + ": " + fault.at);
    reset_to_step(2);
    const Outcome outcome = train_with(fault, one_more_save());
    unseal();
    ASSERT_EQ(hits().size(), 1);
    EXPECT_TRUE(fails(fault.at == "create lathe.lock" ? 2 : 1, outcome, {"error: ", "run", cause}));
    ASSERT_FALSE(checkpoints().empty());
    if (fault.at.find("step_00000004.partial") != std::string::npos) {
      EXPECT_TRUE(mentions(outcome.err, {"Saving step 4 failed", "earlier checkpoints are intact"}));
      EXPECT_EQ(checkpoints(), Steps{2});
      EXPECT_TRUE(fault.kind == "seal" || !exists("run/checkpoints/step_00000004.partial")) << "it holds the space";
    }
    expect_to_recover();
  }
};

INSTANTIATE_TEST_SUITE_P(, Disk, alone_and_on(2), testing::PrintToStringParamName());

// One process meets it at every call of its life. Ranks take long to start, so they meet it at each file of a save.
TEST_P(Disk, ThatFillsUpAtAnyCallLosesNothing) {
  std::string tried;
  for (int rank = 0; rank < ranks(); ++rank) {
    for (const std::string& call : calls_of(rank, ranks() == 1 ? "*" : "write checkpoints/*")) {
      // Removing needs no space, and the event file's name changes.
      if (call.starts_with("remove") || call.find("tfevents") != std::string::npos) continue;
      expect_to_survive({.kind = "full", .at = call, .rank = rank}, "No space left on device");
      tried += call + "\n";
    }
  }
  const std::string last = "-0000" + std::to_string(ranks() - 1);
  EXPECT_TRUE(
      mentions(tried, {"/weights" + last, "/state" + last, "/config.yaml", "/manifest.json", "/manifest.xxh3"}));
}

TEST_P(Disk, ThatTurnsReadOnlyDuringASaveLosesNothing) {
  // A new entry is what a read-only folder refuses.
  Words calls = calls_of(ranks() - 1, "create checkpoints/*/*");
  ASSERT_GE(calls.size(), 2);
  for (const std::string& call : calls) {
    expect_to_survive({.kind = "seal", .at = call, .rank = ranks() - 1}, "Permission denied");
  }
  calls = {"rename checkpoints/step_00000004.partial", "rename checkpoints/step_00000002"};
  if (ranks() == 1) calls.emplace_back("create checkpoints/step_00000004.partial");  // ranks race for it
  for (const std::string& call : calls) expect_to_survive({.kind = "seal", .at = call}, "Permission denied");
}

TEST_P(Disk, ThatIsReadOnlyFromTheStartIsRefusedBeforeAStep) {
  for (const std::string folder : {"run/checkpoints", "run"}) {
    reset_to_step(2);
    const auto before = snapshot();
    fs::permissions(dir / folder, fs::perms::owner_write, fs::perm_options::remove);
    EXPECT_TRUE(fails(2, train_with({.kind = "trace"}), {"cannot write in " + folder + ": Permission denied"}));
    EXPECT_EQ(snapshot(), before);
    EXPECT_TRUE(succeeds(lathe({"eval", "run"})));
    unseal();
  }
}

TEST_P(Disk, ThatFlipsAByteInAnyFileCostsOneCheckpoint) {
  reset_to_step(4);
  const std::vector<fs::path> files(fs::directory_iterator(dir / "run/checkpoints/step_00000004"), {});
  ASSERT_EQ(files.size(), 3 + 2 * ranks());
  for (const fs::path& file : files) {
    SCOPED_TRACE(file);
    reset_to_step(4);
    std::string bytes = read_file(file, 1 << 20);
    bytes[bytes.size() * 7 / 8] ^= 1;
    write_file_atomically(file, bytes);
    const Outcome outcome = train({}, on_all_ranks());
    EXPECT_TRUE(fails(0, outcome, {"warning: skipping the damaged checkpoint run/checkpoints/step_00000004"}));
    EXPECT_TRUE(mentions(outcome.out, {"resuming from run/checkpoints/step_00000002"}));
    EXPECT_TRUE(exists("run/checkpoints/step_00000004.damaged"));
    expect_unbroken_result();
  }
}

TEST_P(Disk, ThatCannotBeReadJustNowCostsNoCheckpoint) {
  reset_to_step(4);
  const auto before = snapshot();
  for (const std::string file : {"manifest.json", "manifest.xxh3", "config.yaml", "*.safetensors"}) {
    const Outcome outcome = train_with({.kind = "unreadable", .at = "*/step_00000004/" + file, .rank = ranks() - 1});
    EXPECT_TRUE(fails(2, outcome, {"step_00000004", "Input/output error", "try again"})) << file;
    EXPECT_EQ(snapshot(), before);
  }
  expect_to_recover();
}

TEST(FullDisk, LeavesALineThatWasBeingRewrittenAsItWas) {
  const TempDir dir;
  const std::string line = R"({"step":1,"val_pending":true})";
  StepLog log(dir.write("log", line + "\n"), 1);
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit full{line.size() + 5, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full);
  EXPECT_THROW(log.write(1, R"({"step":1,"val_loss":2.718281828,"val_bpb":3.921651})"), std::system_error);
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(StepLog::find_tail(dir / "log", 1).text, line);
}

}  // namespace
}  // namespace lathe
