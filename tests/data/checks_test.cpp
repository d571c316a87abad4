// Data that is not what its manifest, its name or the configuration says.
#include <cstdlib>
#include <fstream>

#include "data/shards/file_set.h"
#include "data/shards/manifest.h"
#include "tests/data/data_workspace.h"
#include "tests/data/shard_files.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

class Checks : public DataWorkspace {
 protected:
  void set_id(const std::string& shard, int64_t position, uint32_t id) const {
    std::fstream(dir / shard, std::ios::in | std::ios::out | std::ios::binary).seekp(1024 + 2 * position)
        << little_endian(id, 2);
  }
};

TEST_F(Checks, OneChangedTokenIsRefusedHoweverItsShardIsNamed) {
  ASSERT_TRUE(succeeds(prepare({"train.txt", "--out", "set", "--val-fraction", "0.2", "--shard-tokens", "500"})));
  ASSERT_TRUE(succeeds(train({"out=sound", "data.train=set", "data.val=set"})));
  set_id("set/train_000001.bin", 499, '#');
  fs::create_symlink(dir / "set/train_000001.bin", dir / "link");
  for (const char* name : {"set", "set/train_*.bin", "link"}) {
    EXPECT_TRUE(fails(2, train({std::string("data.train=") + name}), {"has changed since the manifest.json"})) << name;
  }
  set_id("set/val_000000.bin", 0, '#');
  EXPECT_TRUE(fails(2, lathe({"eval", "sound"}), {"val_000000.bin has changed"}));
  EXPECT_FALSE(exists("run"));
}

TEST_F(Checks, ADamagedManifestIsAnError) {
  ASSERT_TRUE(succeeds(prepare({"train.txt", "--out", "set"})));
  const std::string manifest = read("set/manifest.json");
  const auto flipped = [&](const std::string& word) {
    std::string text = manifest;
    text[text.find(word) + 1] ^= 1;
    return text;
  };
  for (const std::string& text :
       {manifest.substr(0, 3), std::string(99, '\xff'), flipped("format"), flipped("lathe"), flipped("tokens")}) {
    dir.write("set/manifest.json", text);
    EXPECT_TRUE(fails(2, train({"data.train=set/train_*.bin", "data.tokenizer=bytes"}), {"manifest.json", "restore"}));
  }
  dir.write("set/manifest.json", R"({"files": ["train_000000.bin"]})");
  EXPECT_TRUE(succeeds(train({"data.train=set/train_*.bin", "data.tokenizer=bytes"})));
}

TEST_F(Checks, BareShardsAreNotTakenToShareATokenizerUnasked) {
  ASSERT_TRUE(succeeds(prepare({"train.txt", "--out", "set"})));
  dir.write("bare.bin", gpt2_shard(counting_ids(99)));
  EXPECT_TRUE(fails(2, train({"data.train=set", "data.val=bare.bin"}), {"data.val has no manifest", "data.tokenizer"}));
  EXPECT_TRUE(succeeds(train({"data.train=set", "data.val=bare.bin", "data.tokenizer=bytes"})));
}

// Too large for a start to read all of it.
class LargeChecks : public Checks {
 protected:
  static constexpr uint32_t kTokens = 35'000'000;
  static constexpr int64_t kSecondChunk = (524'288 - 1024) / 2;

  void SetUp() override {
    setenv("XDG_CACHE_HOME", (dir / "cache").c_str(), 1);
    fs::resize_file(dir.write("set/a.bin", llmc_header({20240520, 1, kTokens})), 1024 + 2 * int64_t{kTokens});
    manifest.tokenizer = kByteTokenizer;
    manifest.vocabulary = vocabulary_of(*load_tokenizer(kByteTokenizer));
    manifest.train = {record_shard(dir / "set/a.bin")};
  }
  void TearDown() override { unsetenv("XDG_CACHE_HOME"); }

  bool reads(int64_t first, bool for_validation = false) const {
    write_data_manifest(dir / "set", manifest);
    FileSet set;
    set.patterns = {dir / "set/a.bin"};
    set.is_validation = for_validation;
    const std::unique_ptr<TokenSource> source = open_file_set(set, {}, nullptr, 256).source;
    Ids ids(4);
    const std::string error = input_error_of([&] { source->read(first, ids); });
    EXPECT_TRUE(error == "no error" || mentions(error, {"a.bin has changed"}));
    return error == "no error";
  }

  DataManifest manifest;
};

TEST_F(LargeChecks, EachChunkIsCheckedWhenItIsFirstReadAndNoOther) {
  set_id("set/a.bin", kSecondChunk + 100'000, 1);
  EXPECT_TRUE(reads(kSecondChunk - 4));
  EXPECT_FALSE(reads(kSecondChunk - 3));
  EXPECT_FALSE(reads(kSecondChunk, true));
  EXPECT_TRUE(reads(kTokens - 4));
  set_id("set/a.bin", kTokens - 9, 1);
  EXPECT_FALSE(reads(kTokens - 4));
}

TEST_F(LargeChecks, WithoutChecksumsOfChunksOneStartReadsTheWholeShard) {
  manifest.train[0].chunk_checksums.clear();
  set_id("set/a.bin", 20'000'000, 1);
  EXPECT_FALSE(reads(0));
  set_id("set/a.bin", 20'000'000, 0);
  EXPECT_TRUE(reads(0));
  set_id("set/a.bin", 20'000'000, 1);
  EXPECT_TRUE(reads(0));
  EXPECT_FALSE(reads(20'000'000));
}

TEST_F(LargeChecks, ADamagedChecksumOfAChunkCondemnsNoSoundShard) {
  manifest.train[0].chunk_checksums[0] = 'x';
  EXPECT_TRUE(reads(0));
}

TEST_F(Checks, JsonLinesAndCrLfGiveTheBytesOfTheirText) {
  const std::string text = sentences(40'000, 1) + "\n" + sentences(9, 2);
  const size_t end = text.rfind('\n');
  dir.write("train.txt", text);
  dir.write("late.txt", text.substr(0, end) + "\r" + text.substr(end));
  dir.write("part.00-of-01", json_line(text.substr(0, 99)) + json_line(text.substr(99)));
  ASSERT_TRUE(succeeds(train({"data.val=null"})));
  for (const std::string name : {"late.txt", "part.00-of-01"}) {
    ASSERT_TRUE(succeeds(train({"out=" + name + ".run", "data.train=" + name, "data.val=null"})));
    EXPECT_EQ(records(name + ".run/starts.jsonl").at(0)["data.train.tokens"], text.size());
    expect_same_run(name + ".run", "run");
  }
}

// Release 0.1.0 made two tokens of CR LF. A raw data set has those tokens, so such a run can continue on it.
TEST_F(Checks, ARunContinuesOnARawDataSetWithTheBytesOfCrLf) {
  const std::string text = "one\r\n" + read("train.txt");
  dir.write("train.txt", text);
  ASSERT_TRUE(succeeds(train({"data.val=null", "train.stop_after=2"})));
  EXPECT_EQ(records("run/starts.jsonl").back()["data.train.tokens"], text.size() - 1);
  ASSERT_TRUE(succeeds(prepare({"train.txt", "--out", "set", "--format", "raw", "--val-fraction", "0"})));
  ASSERT_TRUE(succeeds(train({"data.train=set", "data.val=null", "--force"})));
  EXPECT_EQ(records("run/starts.jsonl").back()["data.train.tokens"], text.size());
}

TEST_F(Checks, IdsAreReadNeitherAsTextNorAtHalfTheirWidth) {
  const auto ids_of = [](int bytes, uint32_t first) {
    std::string file;
    for (uint32_t i = 0; i < 500; ++i) {
      file += little_endian(first + 1 + i * i % 200, std::min(bytes, 4)) + std::string(bytes == 8 ? 4 : 0, '\0');
    }
    return file;
  };
  const auto on = [&](const std::string& name, const std::string& content, const std::string& type) {
    dir.write(name, content);
    return train({"data.train=" + name, "data.val=null", "data.headerless=" + type, "model.dim=4"});
  };
  EXPECT_TRUE(fails(2, on("a.tok", ids_of(2, 0), "null"), {"a.tok", "not text", ".bin"}));
  EXPECT_TRUE(fails(2, on("no_nul.tok", ids_of(2, 512), "null"), {"not text"}));
  EXPECT_TRUE(fails(2, on("a.bin", ids_of(4, 70'000), "uint16"), {"32 bits", "data.headerless: uint32"}));
  EXPECT_TRUE(fails(2, on("a.bin", ids_of(8, 0), "uint32"), {"64 bits"}));
  EXPECT_TRUE(succeeds(on("a.bin", gpt2_shard(counting_ids(500, 3)).substr(1024), "uint16")));
}

}  // namespace
}  // namespace lathe
