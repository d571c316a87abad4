#include <cmath>

#include "tests/apps/workspace.h"
#include "tests/data/shard_files.h"

namespace lathe {
namespace {

// Each file is one sample of two documents, which start at a newline. With rotary positions, a document that sees
// only itself has the same losses wherever it stands. So the order of the two matters only without the mask.
class DocumentMask : public Workspace {
 protected:
  DocumentMask() {
    dir.write("one.txt", "\nthe cat sees\nus\n");
    dir.write("other.txt", "\nus\nthe cat sees\n");
  }

  double evaluated(const Words& arguments) const {
    const Outcome outcome = lathe(Words{"eval", "--json"} + arguments);
    EXPECT_TRUE(succeeds(outcome));
    return parse_json_lines(outcome.out).at(0)["val_loss"];
  }

  Outcome start(const Words& data) const {
    return train(Words{"--restart", "train.document_mask=true", "train.steps=1", "train.batch_size=1", "model.dim=4",
                       "schedule.warmup_steps=0", "data.val=null"} +
                 data);
  }

  const Words masked = {"train.document_mask=true", "train.end_of_text=10"};
};

TEST_F(DocumentMask, MakesTheOrderOfDocumentsIrrelevantToTrainingAndValidation) {
  const auto gap = [&](const Words& settings) {
    for (const std::string name : {"one", "other"}) {
      const Words files = {"--restart", "out=" + name, "data.train=" + name + ".txt"};
      EXPECT_TRUE(succeeds(train(settings + files)));
    }
    return std::abs(column("loss", "one").back() - column("loss", "other").back());
  };
  EXPECT_LT(gap(masked), 1e-5);
  EXPECT_GT(gap({}), 1e-3);

  ASSERT_TRUE(succeeds(train(masked + Words{"data.val={one: one.txt, other: other.txt}"})));
  EXPECT_NEAR(column("val_loss_one").back(), column("val_loss_other").back(), 1e-5);
}

TEST_F(DocumentMask, StaysWithTheRunAndCanBeSwitchedForEval) {
  ASSERT_TRUE(succeeds(train(masked + Words{"out=unbroken"})));
  ASSERT_TRUE(succeeds(train(masked + Words{"train.stop_after=3"})));
  EXPECT_TRUE(fails(2, train(), {"train.document_mask: true -> false"}));
  ASSERT_TRUE(succeeds(train(masked)));
  expect_same_run("run", "unbroken");
  ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "model"})));

  std::filesystem::remove(dir / "train.txt");
  const double loss = column("val_loss").back();
  EXPECT_EQ(evaluated({"run"}), loss);
  const double unmasked = evaluated({"run", "train.document_mask=false"});
  EXPECT_GT(std::abs(unmasked - loss), 1e-3);
  const Words folder = {"model", "data.val=val.txt", "train.eval_tokens=256"};
  EXPECT_NEAR(evaluated(folder), unmasked, 1e-5);
  EXPECT_NEAR(evaluated(folder + masked), loss, 1e-5);
  EXPECT_TRUE(fails(2, lathe(Words{"eval"} + folder + Words{masked[0]}), {"needs an end-of-text token"}));
}

TEST_F(DocumentMask, FindsTheTokenOfEachKindOfData) {
  const auto ids_with = [](uint32_t end_of_text) {
    std::vector<uint32_t> ids = counting_ids(40, 5);
    ids[30] = end_of_text;
    return ids;
  };
  dir.write("gpt2.bin", gpt2_shard(ids_with(50256)));
  dir.write("llama3.bin", llama3_shard(ids_with(128000)));
  dir.write("bare.bin", gpt2_shard(ids_with(50256)).substr(1024));
  ASSERT_TRUE(succeeds(
      lathe({"data", "prepare", "train.txt", "--out", "set", "--tokenizer", "bpe:280", "--val-fraction", "0"})));
  const std::string own = read("set/train_000000.bin").substr(1024, 2);  // a prepared set starts with the token
  const int prepared = static_cast<uint8_t>(own[0]) + 256 * static_cast<uint8_t>(own[1]);

  for (const auto& [id, data] : std::vector<std::pair<int, Words>>{
           {50256, {"data.train=gpt2.bin", "model.vocab_size=50304"}},
           {128000, {"data.train=llama3.bin"}},
           {50256, {"data.train=bare.bin", "data.headerless=uint16"}},
           {prepared, {"data.train=set"}},
           {prepared, {"data.tokenizer=set"}},
           {prepared, {"data.train={a: {files: set, weight: 1}, b: {files: val.txt, weight: 1}}"}}}) {
    const Outcome outcome = start(data);
    ASSERT_TRUE(succeeds(outcome)) << data[0];
    EXPECT_TRUE(mentions(outcome.out, {"document mask: from each token " + std::to_string(id) + "\n"}));
    EXPECT_TRUE(mentions(read("run/config.yaml"), {"end_of_text: " + std::to_string(id) + "\n"}));
  }
}

TEST_F(DocumentMask, ATokenizersTokenMasksAlsoAfterAResume) {
  dir.write("one.bin", gpt2_shard({5, 0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 5, 3, 3, 1, 1, 5}));
  dir.write("other.bin", gpt2_shard({5, 3, 3, 1, 1, 5, 0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 5}));
  dir.write("table.bin", tokenizer_file({"a", "b", "c", "d", "e", "<end>"}, 5));
  const Words settings = {"train.document_mask=true", "data={train: one.bin, val: other.bin, tokenizer: table.bin}"};
  ASSERT_TRUE(succeeds(train(settings + Words{"train.stop_after=2"})));
  ASSERT_TRUE(succeeds(train(settings)));
  EXPECT_NEAR(column("val_loss").front(), column("loss").at(4), 1e-5);  // both with the weights after step 4
}

TEST_F(DocumentMask, RefusesDataWithoutTheToken) {
  dir.write("none.bin", gpt2_shard(counting_ids(100)));
  dir.write("line.txt", std::string(100, 'x'));
  EXPECT_TRUE(fails(2, start({}), {"train.document_mask", "bytes has none", "bpe:N", "train.end_of_text"}));
  EXPECT_TRUE(fails(2, start({"data.train=none.bin"}), {"data.train", "token 50256", "train.end_of_text"}));
  for (const std::string size : {"1000", "60000"}) {
    EXPECT_TRUE(
        fails(2, start({"data.train=none.bin", "model.vocab_size=" + size}), {"none is known", "data.tokenizer"}));
  }
  const std::string mixture = "data.train={a: {files: train.txt, weight: 1}, b: {files: line.txt, weight: 1}}";
  EXPECT_TRUE(fails(2, start({mixture, "train.end_of_text=10"}), {"data.train.b", "token 10"}));
  EXPECT_TRUE(fails(2, start({"train.end_of_text=256"}), {"train.end_of_text", "below 256"}));
  EXPECT_TRUE(fails(2, train({"train.end_of_text=10"}), {"train.end_of_text", "no effect"}));
  EXPECT_FALSE(exists("run"));
}

TEST_F(DocumentMask, IsPartOfTheStepThatBenchTimes) {
  const Outcome outcome = lathe({"bench", "tiny.yaml", "--seconds", "0", "--json", "train.document_mask=true"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_TRUE(mentions(outcome.out, {"document_starts"}));
}

}  // namespace
}  // namespace lathe
