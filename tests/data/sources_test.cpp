// What a run makes of prepared data, text, nanoGPT's files and mixtures.
#include <algorithm>
#include <array>
#include <numbers>
#include <set>

#include "apps/train/config.h"
#include "data/dataset.h"
#include "runtime/config/yaml.h"
#include "tests/data/data_workspace.h"
#include "tests/data/shard_files.h"
#include "tests/support/paths.h"

namespace lathe {
namespace {

class Sources : public DataWorkspace {
 protected:
  void prepare_bpe(const std::string& out = "set", const std::string& tokenizer = "bpe:280") const {
    ASSERT_TRUE(succeeds(prepare({"train.txt", "--out", out, "--tokenizer", tokenizer, "--val-fraction", "0.2"})));
  }

  void replace_in(const std::string& name, const std::string& before, const std::string& after) const {
    std::string text = read(name);
    dir.write(name, text.replace(text.find(before), before.size(), after));
  }

  // Source a holds the ids 0 to 40, b 100 to 180, and c 200 to 212: 10, 20 and 3 samples of 4 tokens.
  TrainingSet open_mixture(const std::string& a, const std::string& b, const std::string& c) const {
    const auto source = [&](const std::string& name, uint32_t first, uint32_t count, const std::string& weight) {
      std::vector<uint32_t> ids = counting_ids(count);
      for (uint32_t& id : ids) id += first;
      return name + ": {files: '" + dir.write(name + ".bin", gpt2_shard(ids)).string() + "', weight: " + weight + "},";
    };
    Section keys(
        parse_yaml("train: {" + source("c", 200, 13, c) + source("a", 0, 41, a) + source("b", 100, 81, b) + "}", ""));
    return open_training_set(read_data_config(keys), {256, 4}, 1);
  }
};

TEST_F(Sources, PreparedDataBringsItsTokenizerAndVocabulary) {
  prepare_bpe();
  ASSERT_TRUE(succeeds(train({"data.train=set", "data.val=set"})));
  EXPECT_TRUE(mentions(read("run/config.yaml"), {"vocab_size: 280", "tokenizer: set/tokenizer.json"}));
  EXPECT_TRUE(mentions(lathe({"sample", "run", "--prompt", "the cat"}).out, {"the cat"}));
  EXPECT_TRUE(mentions(lathe({"train", "run/config.yaml"}).out, {"already finished"}));

  const Words globs = {"out=globs", "data.train=set/train_*.bin", "data.val=set/val_*.bin"};
  ASSERT_TRUE(succeeds(train(globs + Words{"train.stop_after=3"})));
  ASSERT_TRUE(succeeds(train(globs)));
  expect_same_run("globs", "run");
}

TEST_F(Sources, TextIsEncodedAsPrepareEncodesIt) {
  prepare_bpe();
  ASSERT_TRUE(
      succeeds(prepare({"train.txt", "--out", "all", "--tokenizer", "set/tokenizer.json", "--val-fraction", "0"})));
  ASSERT_TRUE(succeeds(train({"data.train=all"})));
  ASSERT_TRUE(succeeds(train({"out=text", "data.tokenizer=set/tokenizer.json"})));
  expect_same_run("text", "run");
  EXPECT_TRUE(fails(2, train({"data.tokenizer=set/tokenizer.json", "model.vocab_size=256"}), {"vocab_size to 280"}));
}

TEST_F(Sources, DifferentTokenizersAreRefused) {
  prepare_bpe();
  prepare_bpe("bytes", "bytes");
  dir.write("train.txt", "zzz qqq zzz qqq zzz qqq " + sentences(30, 5));
  prepare_bpe("other");
  const auto refused = [&](const Words& settings, std::initializer_list<std::string_view> parts) {
    return fails(2, train(settings), parts);
  };
  EXPECT_TRUE(
      refused({"data.train=set", "data.val=other"}, {"data.val", "other/tokenizer.json", "set/tokenizer.json"}));
  EXPECT_TRUE(refused({"data.train=[set, other]"}, {"other/tokenizer.json"}));
  EXPECT_TRUE(refused({"data.train={a: {files: set, weight: 1}, b: {files: bytes, weight: 1}}"}, {"data.train.b"}));
  EXPECT_TRUE(refused({"data.train=set", "data.tokenizer=bytes"}, {"the run's is bytes", "to null"}));
  EXPECT_TRUE(refused({"data.val=set", "model.vocab_size=280"}, {"data.val has another tokenizer"}));
  EXPECT_FALSE(exists("run"));
  EXPECT_TRUE(succeeds(train({"data.val=bytes"})));
  dir.write("set/tokenizer.json", read("other/tokenizer.json"));
  EXPECT_TRUE(refused({"data.train=set"}, {"is not the tokenizer that made the shards"}));
}

TEST_F(Sources, AManifestIsChecked) {
  prepare_bpe();
  const std::string manifest = read("set/manifest.json");
  const auto with = [&](const std::string& before, const std::string& after) {
    dir.write("set/manifest.json", manifest);
    replace_in("set/manifest.json", before, after);
    return train({"data.train=set/train_*.bin", "data.val=null", "model.dim=4", "train.steps=1"});
  };
  EXPECT_TRUE(fails(2, with("\"version\": 1", "\"version\": 2"), {"manifest.json has version 2", "newer"}));
  EXPECT_TRUE(fails(2, with("tokenizer.json", "../tokenizer.json"), {"damaged", "not the name of a file"}));
  EXPECT_TRUE(fails(2, with("]", ""), {"manifest.json is damaged"}));
  EXPECT_TRUE(fails(2, with("\"tokens\": ", "\"tokens\": 1"), {"train_000000.bin holds", "says 1"}));
}

TEST_F(Sources, BitsPerByteAreTheLossOfAllTargetsOverTheirText) {
  ASSERT_TRUE(succeeds(train({"out=bytes"})));
  const double bits = column("val_bpb", "bytes").at(1);
  EXPECT_DOUBLE_EQ(bits, column("val_loss", "bytes").at(1) / std::numbers::ln2);
  EXPECT_TRUE(mentions(lathe({"eval", "bytes"}).out, {"val_bpb " + std::to_string(bits) + "  bits"}));

  // The third word ends the text, and so stands for none of it. Each 4 targets are 9 bytes.
  dir.write("words.bin", tokenizer_file({"a", "the ", "<end>"}, 2));
  std::vector<uint32_t> ids = {2};
  for (int i = 0; i < 40; ++i) ids.insert(ids.end(), {0, 1, 1, 2});
  dir.write("ids.bin", gpt2_shard(ids));
  dir.write("short.bin", gpt2_shard(std::vector<uint32_t>(50, 0)));
  dir.write("train.bin", gpt2_shard(counting_ids(99, 3)));
  const Words shards = {"data.train=train.bin", "data.val={long: ids.bin, short: short.bin}", "model.vocab_size=3"};
  EXPECT_TRUE(mentions(train(shards + Words{"data.tokenizer=words.bin"}).out, {"val_bpb "}));
  const Record last = records("run/metrics.jsonl").back();
  EXPECT_NEAR(last["val_bpb_long"], last["val_loss_long"] * 4 / 9 / std::numbers::ln2, 1e-12);
  EXPECT_NEAR(last["val_bpb"], (last["val_bpb_long"] + last["val_loss_short"] / std::numbers::ln2) / 2, 1e-12);

  ASSERT_TRUE(succeeds(train(shards + Words{"out=unknown"})));
  EXPECT_TRUE(column("val_bpb", "unknown").empty());
}

TEST_F(Sources, HeaderlessFilesAreReadOnlyWhenTheConfigurationSaysSo) {
  const std::vector<uint32_t> ids = counting_ids(999, 65);
  const Words small = {"data.val=null", "model.vocab_size=65"};
  dir.write("shard.bin", gpt2_shard(ids));
  dir.write("uint16.bin", gpt2_shard(ids).substr(1024));
  dir.write("uint32.bin", llama3_shard(ids).substr(1024));
  ASSERT_TRUE(succeeds(train(small + Words{"data.train=shard.bin"})));
  for (const std::string type : {"uint16", "uint32"}) {
    ASSERT_TRUE(
        succeeds(train(small + Words{"out=" + type, "data.train=" + type + ".bin", "data.headerless=" + type})));
    expect_same_run(type, "run");
  }
  EXPECT_TRUE(fails(2, train({"data.train=uint16.bin"}), {"data.headerless: uint16"}));
  EXPECT_TRUE(fails(2, train({"data.train=uint16.bin", "data.headerless=uint32"}), {"1998 bytes", "4-byte ids"}));
  EXPECT_TRUE(fails(2, train({"data.headerless=uint16"}), {"data.headerless", "the data has none"}));
  EXPECT_TRUE(fails(2, train({"data.headerless=true"}), {"uint16 or uint32"}));
  dir.write("meta.pkl", "");
  EXPECT_TRUE(fails(2, train({"data.train=uint16.bin", "data.headerless=uint16"}), {"meta.pkl", "model.vocab_size"}));
}

TEST_F(Sources, AMixtureKeepsItsProportionsEverywhereAndEachSourceItsEpochs) {
  const TrainingSet set = open_mixture("5", "3", "2");
  constexpr std::array kShares = {0.5, 0.3, 0.2};
  constexpr std::array<size_t, 3> kSamples = {10, 20, 3};
  for (const int64_t start : {int64_t{0}, int64_t{6'000'000'000'000}}) {  // at which every source starts an epoch
    const Batch batch = read_batch(*set.source, set.order, start, 600);
    std::array<int, 3> counts{};
    std::array<std::set<int32_t>, 3> seen_in_epoch;
    for (int row = 0; row < batch.rows; ++row) {
      const int32_t first = batch.inputs[4 * row];
      const int source = first / 100;
      ASSERT_EQ(batch.targets[4 * row + 3], first + 4);
      ASSERT_TRUE(seen_in_epoch.at(source).insert(first).second) << row;
      if (seen_in_epoch[source].size() == kSamples[source]) seen_in_epoch[source].clear();
      ++counts[source];
      for (int i = 0; i < 3; ++i) ASSERT_NEAR(counts[i], kShares[i] * (row + 1), 1) << row;
    }
  }
  EXPECT_EQ(set.order.epoch_at(9), 0);
  EXPECT_EQ(set.order.epoch_at(19), 1);  // c has given 4 of its 3
}

TEST_F(Sources, RanksReadTheRowsOfOneMixedBatch) {
  const TrainingSet set = open_mixture("0.7", "0", "0.1");
  const Ids whole = read_batch(*set.source, set.order, 37, 8).inputs;
  EXPECT_EQ(read_rows(*set.source, set.order, 37, {{5, 3}}).inputs, Ids(whole.begin() + 20, whole.end()));
  EXPECT_EQ(std::ranges::count_if(whole, [](int32_t id) { return id >= 100; }), 4);
}

TEST_F(Sources, AMixtureResumesExactlyAndNoticesChanges) {
  dir.write("digits.txt", std::string(300, '7'));
  const Words mixture = {"data.train={prose: {files: train.txt, weight: 3}, digits: {files: digits.txt, weight: 1}}"};
  EXPECT_TRUE(mentions(train(mixture + Words{"out=whole"}).out, {"train.digits (25%)", "train.prose (75%)"}));
  ASSERT_TRUE(succeeds(train(mixture + Words{"train.stop_after=3"})));
  EXPECT_TRUE(fails(2, train(mixture + Words{"data.train.prose.weight=2"}), {"data.train.prose.weight: 3 -> 2"}));
  dir.write("digits.txt", std::string(300, '8'));
  EXPECT_TRUE(fails(2, train(mixture), {"data.train.digits: the content changed"}));
  dir.write("digits.txt", std::string(300, '7'));
  ASSERT_TRUE(succeeds(lathe({"train", "run/config.yaml", "train.stop_after=null"})));
  expect_same_run("run", "whole");

  EXPECT_TRUE(fails(2, train({"data.train={a: train.txt}"}), {"data.train.a", "{files: PATH, weight: 1}"}));
  EXPECT_TRUE(fails(2, train({"data.train={a: {files: train.txt, weight: 0}}"}), {"weight above 0"}));
}

TEST_F(Sources, TheFineWebRunsHaveTheSizesOfLlmcs) {
  for (const char* name : {"gpt2-124m.yaml", "gpt2-124m-muon.yaml"}) {
    const RunConfig config = load_run_config(source_dir() / "configs" / name, {});
    EXPECT_EQ(config.train.tokens_per_step(), 524'288);
    EXPECT_NEAR(static_cast<double>(config.train.steps * config.train.tokens_per_step()), 1e10, 3e8);
    EXPECT_EQ(config.train.eval_tokens, 10'485'760);
    EXPECT_TRUE(mentions(lathe({"plan", source_dir() / "configs" / name, "--world-size", "8"}).out, {"124.4M"}));
  }
}

}  // namespace
}  // namespace lathe
