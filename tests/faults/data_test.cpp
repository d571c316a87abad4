// Token shards that change under a run, or between two starts.
#include <fmt/core.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>

#include "data/shards/file_set.h"
#include "data/shards/manifest.h"
#include "tests/data/shard_files.h"
#include "tests/faults/faulty_run.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

void overwrite(const fs::path& path, int64_t offset, const std::string& bytes) {
  std::fstream(path, std::ios::in | std::ios::out | std::ios::binary).seekp(offset) << bytes;
}

class ChangedShard : public FaultyRun {
 protected:
  // Ends only by trouble, or with a failed test after a minute.
  const Words endless = {"train.steps=1e8", "train.checkpoint_every=0", "train.max_minutes=1"};
  const std::string other = gpt2_shard(counting_ids(210, 17));

  bool takes_steps(Process& process) const {
    const int logged = count_lines("run/metrics.jsonl");
    return process.wait_until([&] { return count_lines("run/metrics.jsonl") >= logged + 5; });
  }

  Process start() const { return {dir.path(), Words{"train", "tiny.yaml"} + endless, on_all_ranks()}; }

  void expect_no_step_on_other_tokens() const {
    const Words further = endless + Words{fmt::format("train.stop_after={}", checkpoints().back() + 2)};
    ASSERT_TRUE(succeeds(train(further)));
    ASSERT_TRUE(succeeds(train(further + Words{"out=untroubled"})));
    expect_same_bits("run", "untroubled");
  }
};

INSTANTIATE_TEST_SUITE_P(, ChangedShard, alone_and_on(2), testing::PrintToStringParamName());

TEST_P(ChangedShard, UnderARunStopsItAndKeepsTheStepsBefore) {
  const fs::path shard = dir / "train.bin";
  const std::string original = read("train.bin");
  const std::vector<std::function<void()>> changes = {[&] { overwrite(shard, 0, other); },
                                                      [&] { write_file_atomically(shard, other); },
                                                      [&] { overwrite(shard, std::ssize(original), "more"); }};
  for (const auto& change : changes) {
    Process process = start();
    ASSERT_TRUE(takes_steps(process));
    change();
    EXPECT_TRUE(fails(2, process.wait(), {"data.train", "train.bin changed while it was in use", "restore it"}));
    EXPECT_EQ(checkpoints().back(), count_lines("run/metrics.jsonl"));
    dir.write("train.bin", original);
  }
  expect_no_step_on_other_tokens();
}

TEST_P(ChangedShard, ThatKeepsItsTokensDoesNotStopTheRun) {
  const fs::path shard = dir / "train.bin";
  Process process = start();
  ASSERT_TRUE(takes_steps(process));
  fs::last_write_time(shard, fs::file_time_type::clock::now());
  ASSERT_TRUE(takes_steps(process));
  write_file_atomically(shard, read("train.bin"));
  ASSERT_TRUE(takes_steps(process));
  fs::rename(shard, dir / "moved.bin");
  ASSERT_TRUE(takes_steps(process));
  kill(process_of(0), SIGUSR1);
  const Outcome outcome = process.wait();
  EXPECT_TRUE(succeeds(outcome));
  EXPECT_EQ(count_of(outcome.err, "warning"), 0) << outcome.err;  // MPI may have its own remarks on the machine
}

// A touch makes each read compare the file, by name, so the name is likely to go in the middle of a comparison.
TEST(TouchedShard, MayLoseItsNameAtAnyMoment) {
  const TempDir dir;
  for (int attempt = 0; attempt < 100; ++attempt) {
    const fs::path shard = dir.write("train.bin", gpt2_shard(counting_ids(210, 29)));
    FileSet set;
    set.patterns = {shard};
    const std::unique_ptr<TokenSource> source = open_file_set(set, {}, nullptr, 256).source;
    std::vector<int32_t> before(4);
    source->read(0, before);
    fs::last_write_time(shard, fs::last_write_time(shard) + std::chrono::seconds(1));
    const std::jthread remover([&] {
      usleep(500);
      fs::remove(shard);
    });
    std::vector<int32_t> ids(4);
    const auto read_until_gone = [&] {
      while (fs::exists(shard)) source->read(0, ids);
      source->read(0, ids);
    };
    ASSERT_EQ(input_error_of(read_until_gone), "no error");
    ASSERT_EQ(ids, before);
  }
}

TEST_P(ChangedShard, BetweenTwoStartsIsRefused) {
  reset_to_step(4);
  const auto before = snapshot();
  for (const std::string set : {"train", "val"}) {
    const std::string original = read(set + ".bin");
    overwrite(dir / (set + ".bin"), 1024 + 2 * 20, "\x01");
    EXPECT_TRUE(fails(2, train({}, on_all_ranks()), {"data." + set + ": the content changed", "--force"}));
    dir.write(set + ".bin", original);
  }
  EXPECT_EQ(snapshot(), before);
  expect_to_recover();
}

// Too large for a start to read all of it. Token 1,000,000 lies between the blocks that stand for it.
class LargeShard : public testing::Test {
 protected:
  static constexpr int64_t kTokens = 34'000'000;

  void SetUp() override { fs::resize_file(shard, 1024 + 2 * kTokens); }

  std::string error_after_setting(int64_t token) const {
    FileSet set;
    set.patterns = {shard};
    const std::unique_ptr<TokenSource> source = open_file_set(set, {}, nullptr, 256).source;
    usleep(20'000);  // file times advance in ticks
    overwrite(shard, 1024 + 2 * token, "\x01");
    std::vector<int32_t> ids(4);
    return input_error_of([&] { source->read(0, ids); });
  }

  TempDir dir;
  fs::path shard = dir.write("train_0.bin", llmc_header({20240520, 1, kTokens}));
};

TEST_F(LargeShard, ThatChangesInUseIsRefused) {
  EXPECT_TRUE(mentions(error_after_setting(kTokens - 1), {"train_0.bin changed while it was in use"}));
  EXPECT_TRUE(mentions(error_after_setting(1'000'000), {"train_0.bin was touched or written to", "no manifest"}));
}

TEST_F(LargeShard, WithAManifestIsComparedWhole) {
  DataManifest manifest;
  manifest.tokenizer = kByteTokenizer;
  manifest.vocabulary = vocabulary_of(*load_tokenizer(kByteTokenizer));
  manifest.train = {record_shard(shard)};
  write_data_manifest(dir.path(), manifest);
  EXPECT_TRUE(mentions(error_after_setting(1'000'000), {"train_0.bin changed while it was in use"}));

  // The shard now differs from its manifest, which only a reading of all of it would show.
  FileSet set;
  set.patterns = {shard};
  const std::unique_ptr<TokenSource> source = open_file_set(set, {}, nullptr, 256).source;
  usleep(20'000);
  fs::permissions(shard, fs::perms::owner_read);
  std::vector<int32_t> ids(4);
  EXPECT_EQ(input_error_of([&] { source->read(0, ids); }), "no error");
}

}  // namespace
}  // namespace lathe
