// Trained weights get ids from their own tokenizer only, and give only its ids.
#include "apps/saved_model.h"
#include "apps/train/start/tokenizer_match.h"
#include "data/bpe/tokenizer_json.h"
#include "data/tokenizer.h"
#include "runtime/base/error.h"
#include "tests/data/shard_files.h"
#include "tests/hugging_face/fixture.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

class OwnTokenizer : public HfWorkspace {
 protected:
  // run/ and its export, model/, know the tokenizer of own/. That of other/ has as many ids.
  void pretrain() const {
    std::string numbers;
    for (int i = 0; i < 3000; ++i) numbers += std::to_string(i * i) + " ";
    dir.write("numbers.txt", numbers);
    prepare("train.txt", "own", "bpe:270");
    prepare("numbers.txt", "other", "bpe:270");
    ASSERT_TRUE(succeeds(train({"data.tokenizer=own", "train.stop_after=2"})));
    ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "model"})));
  }

  void prepare(const std::string& text, const std::string& out, const std::string& tokenizer) const {
    ASSERT_TRUE(
        succeeds(lathe({"data", "prepare", text, "--out", out, "--tokenizer", tokenizer, "--val-fraction", "0"})));
  }

  // A tokenizer with the ids of the bytes, and then those of the merges.
  void write_tokenizer(const std::string& name, const std::vector<bpe::Merge>& merges) const {
    std::vector<std::string> tokens(256 + merges.size());
    for (int byte = 0; byte < 256; ++byte) tokens[byte].assign(1, static_cast<char>(byte));
    for (const bpe::Merge& merge : merges) tokens[merge.merged] = tokens[merge.left] + tokens[merge.right];
    dir.write(name, bpe::write_tokenizer_json(tokens, merges, false));
  }

  static testing::AssertionResult refused(const Outcome& outcome) {
    return fails(2, outcome, {"were trained with the tokenizer", "set data.tokenizer="});
  }
};

const Words kTune = {"out=tuned", "model.init_from=model", "--restart"};
const Words kBranch = {"out=branch", "train.resume_from=run", "model.vocab_size=270", "--restart"};

TEST_F(OwnTokenizer, NoCommandTakesAnother) {
  pretrain();
  const auto before = snapshot();
  const Words training = {"train", "tiny.yaml", "model.vocab_size=270"};
  for (const Words& command :
       {Words{"eval", "run"}, Words{"eval", "model", "data.val=val.txt"}, Words{"sample", "run", "--tokens", "1"},
        Words{"sample", "model", "--tokens", "1"}, Words{"export", "run", "--to", "again"}, training + kTune,
        training + kBranch, training + Words{"--force"}}) {
    SCOPED_TRACE(testing::PrintToString(command));
    EXPECT_TRUE(refused(lathe(command + Words{"data.tokenizer=other"})));
    EXPECT_TRUE(refused(lathe(command + Words{"data.tokenizer=bytes"})));
    EXPECT_EQ(snapshot(), before);
    EXPECT_TRUE(succeeds(lathe(command + Words{"data.tokenizer=own/tokenizer.json"})));
  }
}

TEST_F(OwnTokenizer, IsKnownAfterATrainerPrunesTheOpenCheckpoint) {
  pretrain();
  const SavedModel saved(dir / "run", std::nullopt, {}, {});
  fs::remove_all(saved.folder());
  RunConfig config = saved.config();
  EXPECT_NO_THROW(require_own_tokenizer(saved.checkpoint(), config, {}));
  config.data.tokenizer = dir / "other";
  EXPECT_THROW(require_own_tokenizer(saved.checkpoint(), config, {}), InputError);
}

TEST_F(OwnTokenizer, ARunKeepsItsIdsWhenTheFolderGainsAddedTokens) {
  prepare("train.txt", "own", "bpe:270");
  fs::create_directory(dir / "words");
  fs::copy(dir / "own/tokenizer.json", dir / "words");
  ASSERT_TRUE(succeeds(train({"data.tokenizer=words", "out=unbroken"})));
  ASSERT_TRUE(succeeds(train({"data.tokenizer=words", "train.stop_after=2"})));
  dir.write("words/added_tokens.json", R"({"e ": 270})");
  ASSERT_EQ(load_tokenizer(dir / "words")->vocab_size(), 271);
  ASSERT_TRUE(succeeds(train({"data.tokenizer=words"})));
  EXPECT_EQ(column("loss"), column("loss", "unbroken"));
}

TEST_F(OwnTokenizer, DataDoesNotBringAnother) {
  pretrain();
  dir.write("unknown.bin", gpt2_shard(counting_ids(600, 3)));
  for (const Words& start : {kBranch, Words{"model.vocab_size=270", "--force"}}) {
    for (const std::string data : {"other", "numbers.txt", "unknown.bin"}) {
      EXPECT_TRUE(refused(train(start + Words{"data.val=null", "data.train=" + data}))) << data;
    }
    EXPECT_TRUE(succeeds(train(start + Words{"data.val=null", "data.train=own"})));
  }
}

TEST_F(OwnTokenizer, ANullDoesNotMakeEvalReadBytes) {
  pretrain();
  const Words eval = {"eval", "run", "data.val=numbers.txt"};
  const Outcome outcome = lathe(eval + Words{"data.tokenizer=null"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_EQ(outcome.out, lathe(eval).out);
}

TEST_F(OwnTokenizer, TheSameVocabularyIsNotEnoughButAddedTokensDoNoHarm) {
  write_tokenizer("own.json", {{'t', 'h', 256}, {'h', 'e', 257}});
  write_tokenizer("reordered.json", {{'h', 'e', 257}, {'t', 'h', 256}});
  write_tokenizer("longer.json", {{'t', 'h', 256}, {'h', 'e', 257}, {256, 'e', 258}});
  fs::create_directory(dir / "added");
  dir.write("added/tokenizer.json", read("own.json"));
  dir.write("added/tokenizer_config.json", R"({"added_tokens_decoder": {"258": {"content": "<tool>"}}})");
  prepare("train.txt", "bytes_set", "bytes");
  ASSERT_TRUE(succeeds(train({"data.tokenizer=own.json", "model.vocab_size=270", "train.stop_after=2"})));

  EXPECT_TRUE(refused(train(kBranch + Words{"data.tokenizer=reordered.json"})));
  EXPECT_TRUE(refused(train(kBranch + Words{"data.tokenizer=longer.json"})));
  EXPECT_TRUE(refused(train(kBranch + Words{"data.tokenizer=own.json", "data.train=bytes_set", "data.val=null"})));
  EXPECT_TRUE(succeeds(train(kBranch + Words{"data.tokenizer=added"})));
}

TEST_F(OwnTokenizer, AModelThatComesWithoutOneNeedsItNamed) {
  pretrain();
  for (const char* name : {kTokenizerFile, kTokenizerConfigFile}) fs::remove(dir / "model" / name);
  prepare("train.txt", "smaller", "bpe:260");
  const auto asks_for_it = [](const Outcome& outcome) { return fails(2, outcome, {"comes without its tokenizer"}); };
  EXPECT_TRUE(asks_for_it(train(kTune)));
  EXPECT_TRUE(asks_for_it(train(kTune + Words{"data.train=smaller", "data.val=null"})));
  EXPECT_TRUE(asks_for_it(lathe({"eval", "model", "data.val=val.txt"})));
  EXPECT_TRUE(asks_for_it(lathe({"sample", "model", "--prompt", "the", "data.tokenizer=bytes"})));
  EXPECT_TRUE(succeeds(train(kTune + Words{"data.tokenizer=own"})));
}

TEST_F(OwnTokenizer, ARunOnShardsOfNoKnownTokenizerIsNotFedBytes) {
  dir.write("ids.bin", gpt2_shard(counting_ids(600, 270)));
  ASSERT_TRUE(succeeds(train({"data.train=ids.bin", "data.val=null", "model.vocab_size=270", "train.stop_after=2"})));
  EXPECT_TRUE(fails(2, lathe({"eval", "run", "data.val=val.txt"}), {"would be read as bytes"}));
  EXPECT_TRUE(fails(2, train(kBranch + Words{"data.tokenizer=bytes"}), {"would be read as bytes"}));
}

TEST_F(OwnTokenizer, ShardsOf16BitsAreNotThoseOfALargerTokenizer) {
  std::vector<bpe::Merge> merges(1 << 16);
  for (int32_t pair = 0; pair < 1 << 16; ++pair) merges[pair] = {pair >> 8, pair & 255, 256 + pair};
  write_tokenizer("large.json", merges);
  ASSERT_TRUE(succeeds(train({"data.tokenizer=large.json", "data.val=null", "train.stop_after=1"})));
  dir.write("ids.bin", gpt2_shard(counting_ids(600, 270)));
  EXPECT_TRUE(fails(2, lathe({"eval", "run", "data.val=ids.bin"}), {"ids of 16 bits"}));
}

TEST_F(OwnTokenizer, SampleDrawsOnlyItsIds) {
  use_fixture("llama");  // of 67 ids
  dir.write("source/tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
                                         "model": {"vocab": {"x": 1, "y": 7, "z": 30}, "merges": []}})");
  for (const Words& choice : {Words{"--temperature", "0"}, Words{"--top-k", "2"}, Words{"--temperature", "9"}}) {
    const std::string text = lathe(Words{"sample", "source", "--prompt", "x", "--tokens", "50", "--raw"} + choice).out;
    EXPECT_EQ(text.size(), 51);
    EXPECT_EQ(text.find_first_not_of("xyz"), std::string::npos) << text;
  }
  EXPECT_TRUE(fails(2, lathe({"sample", "source", "--prompt-ids", "1,2"}), {"token 2", "tokenizer lacks"}));
}

}  // namespace
}  // namespace lathe
