// eval, sample, doctor, and the command line itself.
#include <algorithm>

#include "tests/apps/workspace.h"
#include "tests/data/shard_files.h"

namespace lathe {
namespace {

class Commands : public Workspace {
 protected:
  Record evaluate(const Words& arguments) const {
    const Outcome outcome = lathe(Words{"eval", "--json"} + arguments);
    EXPECT_TRUE(succeeds(outcome));
    return parse_json_lines(outcome.out).at(0);
  }

  Outcome sample(const Words& arguments) const { return lathe(Words{"sample", "run"} + arguments); }
};

TEST_F(Commands, HelpListsTheCommandsAndMistakesGetTheNearest) {
  const Outcome help = lathe({"--help"});
  EXPECT_TRUE(succeeds(help));
  EXPECT_TRUE(mentions(help.out, {"train", "eval", "sample", "doctor", "--version"}));
  EXPECT_TRUE(mentions(lathe({"train", "--help"}).out, {"CONFIG", "--restart", "--force"}));
  EXPECT_TRUE(fails(2, lathe({}), {"lathe --help"}));
  EXPECT_TRUE(fails(2, lathe({"trian", "tiny.yaml"}), {"did you mean train?"}));
  EXPECT_TRUE(fails(2, lathe({"train"}), {"CONFIG", "lathe train --help"}));
  EXPECT_TRUE(fails(2, train({"--restrat"}), {"did you mean --restart?"}));
}

TEST_F(Commands, ABadHubAddressMattersOnlyToFetch) {
  const Launch launch{.environment = {"HF_ENDPOINT=nonsense"}};
  EXPECT_TRUE(succeeds(lathe({"optim", "list"}, launch)));
  EXPECT_TRUE(fails(2, lathe({"data", "fetch", "fineweb10b"}, launch), {"HF_ENDPOINT"}));
}

TEST_F(Commands, EvalRepeatsTheLoggedLoss) {
  ASSERT_TRUE(succeeds(train()));
  const auto before = snapshot();
  const std::vector<double> logged = column("val_loss");
  const Record last = evaluate({"run"});
  EXPECT_EQ(last["val_loss"], logged[1]);
  EXPECT_EQ(last["step"], 8);
  EXPECT_EQ(last["val_tokens"], 256);
  EXPECT_EQ(evaluate({"run/checkpoints/step_00000004"})["val_loss"], logged[0]);
  EXPECT_NEAR(evaluate({"run", "device=reference", "train.micro_batch_size=7"})["val_loss"], logged[1], 1e-5);
  EXPECT_NEAR(evaluate({"run", "train.precision=bf16"})["val_loss"], logged[1], 2e-2);
  EXPECT_TRUE(mentions(lathe({"eval", "run"}).out, {"val_loss " + std::to_string(logged[1]), "perplexity"}));
  EXPECT_EQ(snapshot(), before);
}

// The loss that training logs is from before the step's update.
TEST_F(Commands, EvalOnTheNextBatchIsTheNextStepsLoss) {
  ASSERT_TRUE(succeeds(train({"data.shuffle=false"})));
  dir.write("step5.txt", read("train.txt").substr(4 * 64, 65));
  EXPECT_NEAR(evaluate({"run/checkpoints/step_00000004", "data.val=step5.txt"})["val_loss"], column("loss")[4], 1e-6);
}

TEST_F(Commands, EvalFindsTheDataFromAnotherFolder) {
  ASSERT_TRUE(succeeds(train()));
  const Outcome outcome = Process(dir / "run", {"eval", ".", "--json"}).wait();
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_EQ(parse_json_lines(outcome.out).at(0)["val_loss"], column("val_loss").back());
}

TEST_F(Commands, EvalAndSampleRefuseWhatTheyCannotUse) {
  EXPECT_TRUE(fails(2, lathe({"eval", "run"}), {"run is not a folder"}));
  EXPECT_TRUE(fails(2, lathe({"sample", "."}), {"no checkpoint"}));
  ASSERT_TRUE(succeeds(train({"data.val=null", "model.vocab_size=128"})));
  EXPECT_TRUE(fails(2, lathe({"eval", "run"}), {"no validation set", "data.val="}));
  EXPECT_TRUE(fails(2, lathe({"eval", "run", "optimizer.lr=1"}), {"optimizer.lr has no effect"}));
  EXPECT_TRUE(fails(2, sample({"--temperature", "nan"}), {"--temperature", "not a number"}));
  EXPECT_TRUE(fails(2, sample({"--top-p", "0"}), {"--top-p", "above 0"}));
  EXPECT_TRUE(fails(2, sample({"--tokens", "1.5"}), {"--tokens", "not whole"}));
  EXPECT_TRUE(fails(2, sample({"--prompt", "caf\xc3\xa9"}), {"195", "vocabulary of 128"}));
}

TEST_F(Commands, SampleContinuesWhatWasLearnedWithoutTheData) {
  std::string alphabet;
  for (int i = 0; i < 700; ++i) alphabet += static_cast<char>('a' + i % 7);
  dir.write("train.txt", alphabet);
  ASSERT_TRUE(succeeds(train({"train.steps=60", "optimizer.lr=0.03", "train.checkpoint_every=0"})));
  std::filesystem::remove(dir / "train.txt");
  const std::string expected = alphabet.substr(2, 32) + "\n";  // longer than the context
  const Words prompt = {"--prompt", "cd", "--tokens", "30"};
  EXPECT_EQ(sample(prompt + Words{"--temperature", "0"}).out, expected);

  const Words hot = prompt + Words{"--temperature", "5"};
  EXPECT_NE(sample(hot).out, expected);
  EXPECT_EQ(sample(hot).out, sample(hot + Words{"--seed", "1"}).out);
  EXPECT_NE(sample(hot).out, sample(hot + Words{"--seed", "2"}).out);
  EXPECT_EQ(sample(hot + Words{"--top-k", "1"}).out, expected);
  EXPECT_EQ(sample(hot + Words{"--top-p", "0.001"}).out, expected);
}

TEST_F(Commands, SampleHidesControlCodesUnlessRaw) {
  ASSERT_TRUE(succeeds(train({"train.stop_after=1"})));
  const auto has_control_code = [](const std::string& text) {
    return std::ranges::any_of(text, [](unsigned char c) { return c < 0x20 && c != '\n' && c != '\t'; });
  };
  const std::string raw = sample({"--tokens", "200", "--raw"}).out;
  EXPECT_EQ(raw.size(), 200);
  EXPECT_TRUE(has_control_code(raw));
  const std::string safe = sample({"--tokens", "200"}).out;
  EXPECT_GT(safe.size(), 200);
  EXPECT_FALSE(has_control_code(safe));
}

TEST_F(Commands, SampleDecodesShardTokensWithATokenizerAndOtherwisePrintsIds) {
  dir.write("train.bin", gpt2_shard(counting_ids(600, 3)));
  dir.write("tokenizer.bin", tokenizer_file({"zero ", "one ", "two "}, 2));
  ASSERT_TRUE(succeeds(train({"data.train=train.bin", "data.val=null", "model.vocab_size=3", "train.steps=30"})));
  const Words greedy = {"--temperature", "0", "--tokens", "3"};
  const Outcome ids = sample(greedy + Words{"--prompt-ids", "0,1"});
  EXPECT_EQ(ids.out, "0 1 2 0 1 \n");
  EXPECT_TRUE(mentions(ids.err, {"data.tokenizer"}));
  EXPECT_EQ(sample(greedy + Words{"data.tokenizer=tokenizer.bin"}).out, "zero one two \n");
  EXPECT_TRUE(fails(2, sample({"data.tokenizer=tokenizer.bin", "--prompt", "one"}), {"--prompt-ids"}));
}

TEST_F(Commands, AFinishedRunWithoutCheckpointsNamesTheSweepsKey) {
  ASSERT_TRUE(succeeds(train({"train.steps=1"})));
  std::filesystem::remove_all(dir / "run/checkpoints");
  EXPECT_TRUE(fails(2, sample({}), {"holds no checkpoint", "sweep.keep_checkpoints=true"}));
}

TEST_F(Commands, DoctorChecksTheCpuInBothPrecisions) {
  const Outcome outcome = lathe({"doctor"}, {.environment = {"CUDA_VISIBLE_DEVICES="}});
  EXPECT_TRUE(succeeds(outcome));
  EXPECT_TRUE(mentions(outcome.out, {"cpu: ", "ok      gpt2, adamw, fp32", "ok      qwen3, muon, bf16", "cuda: "}));
}

}  // namespace
}  // namespace lathe
