// train, eval, sample and export, as users run them on Hugging Face folders.
#include <algorithm>

#include "tests/data/shard_files.h"
#include "tests/hugging_face/fixture.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

class HfCommands : public HfWorkspace {
 protected:
  double loss_of(const Words& arguments) const {
    const Outcome outcome = lathe(Words{"eval", "--json"} + arguments);
    EXPECT_TRUE(succeeds(outcome));
    return parse_json_lines(outcome.out).at(0)["val_loss"];
  }

  std::string sample(const std::string& folder) const {
    const Outcome outcome = lathe({"sample", folder, "--prompt", "the cat", "--tokens", "20"});
    EXPECT_TRUE(succeeds(outcome));
    return outcome.out;
  }
};

const Words kFirstBatch = {"data.val=tokens.bin", "train.seq_len=12", "train.eval_tokens=24"};

TEST_F(HfCommands, EvalAndSampleReadAFolder) {
  use_fixture("gpt2");
  EXPECT_NEAR(loss_of(Words{"source"} + kFirstBatch), recorded("gpt2", "loss")[0], 1e-5);

  const std::vector<float> logits = recorded("gpt2", "logits");
  const std::string first = std::to_string(first_batch("gpt2").to_ints()[0]);
  const auto likeliest = std::max_element(logits.begin(), logits.begin() + 67) - logits.begin();
  const Outcome outcome = lathe({"sample", "source", "--prompt-ids", first, "--tokens", "1", "--temperature", "0"});
  EXPECT_EQ(outcome.out, first + " " + std::to_string(likeliest) + " \n");
  EXPECT_TRUE(mentions(outcome.err, {"no use for", "attn_pdrop", "eos_token_id", "use_cache"}));
  EXPECT_TRUE(fails(2, lathe({"sample", "source", "--step", "1"}), {"--step", "one model"}));
}

TEST_F(HfCommands, GivenKeysMergeOverTheFolders) {
  use_fixture("qwen3");
  const double first_loss = recorded("qwen3", "loss")[0];
  ASSERT_TRUE(succeeds(train({"out=untied", "model.tie_embeddings=false", "model.layers=null"})));
  EXPECT_NEAR(column("loss", "untied")[0], first_loss, 1e-5);  // the head starts as a copy
  ASSERT_TRUE(succeeds(train({"out=turned", "model.rope_theta=2"})));
  EXPECT_GT(std::abs(column("loss", "turned")[0] - first_loss), 1e-3);
  EXPECT_TRUE(fails(2, train({"model.hidden=32"}), {"gate_proj.weight is [24, 16]", "model.hidden = 32, for 24"}));
  EXPECT_TRUE(fails(2, train({"model.layers=1"}), {"model.layers.1.", "no place", "model.layers = 1, for 2"}));

  use_fixture("gpt2");
  ASSERT_TRUE(succeeds(train({"out=short", "model.max_seq_len=12"})));
  EXPECT_NEAR(column("loss", "short")[0], recorded("gpt2", "loss")[0], 1e-5);
  EXPECT_TRUE(fails(2, train({"model.max_seq_len=17"}), {"wpe.weight is [16, 16]", "model.max_seq_len = 17"}));
  EXPECT_FALSE(exists("run"));
}

TEST_F(HfCommands, AGivenKeyDropsThoseOfTheFolderThatItLeavesWithoutEffect) {
  use_fixture("llama4");
  EXPECT_TRUE(succeeds(train({"out=plain", "model={chunk: 0, qk_norm: false, rope_layers: [1]}"})));
  EXPECT_TRUE(fails(2, train({"model={chunk: 0, local_layers: [1, 0]}"}), {"model.local_layers has no effect"}));
  use_fixture("llama");  // with Llama 3's scaling
  ASSERT_TRUE(succeeds(train({"model.rope_scaling={kind: yarn, factor: 16}"})));
  EXPECT_TRUE(mentions(read("run/config.yaml"), {"low_freq_factor: null", "magnitude: 1.27725887"}));  // 1 + 0.1 ln 16
}

TEST_F(HfCommands, PlanNeedsOnlyConfigJson) {
  use_fixture("llama");
  int64_t elements = 0;
  for (const auto& [key, values] : tensors_in(dir / "source")) elements += std::ssize(values);
  fs::remove(dir / "source/model.safetensors");
  const Outcome outcome = lathe({"plan", "tiny.yaml", "--world-size", "2", "--json"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_EQ(parse_json_lines(outcome.out).at(0)["parameters"], elements);
}

TEST_F(HfCommands, AnExportIsTheRunsModelWithItsTokenizer) {
  ASSERT_TRUE(succeeds(train({"model.arch=gpt2"})));
  ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "a/last"})));
  EXPECT_NEAR(loss_of({"a/last", "data.val=val.txt", "train.eval_tokens=256"}), column("val_loss")[1], 1e-6);
  EXPECT_TRUE(exists("a/last/tokenizer_config.json"));
  EXPECT_EQ(sample("a/last"), sample("run"));

  ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "early", "--step", "4", "--dtype", "bf16"})));
  EXPECT_NEAR(loss_of({"early", "data.val=val.txt", "train.eval_tokens=256"}), column("val_loss")[0], 5e-3);
  EXPECT_LT(fs::file_size(dir / "early/model.safetensors"), 0.6 * fs::file_size(dir / "a/last/model.safetensors"));
}

TEST_F(HfCommands, ExportOverwritesNothingAndLeavesNothingHalfWritten) {
  ASSERT_TRUE(succeeds(train()));
  const auto before = snapshot();
  EXPECT_TRUE(fails(2, lathe({"export", "run"}), {"--to is missing"}));
  EXPECT_TRUE(fails(2, lathe({"export", "run", "--to", "run"}), {"not an empty folder"}));
  EXPECT_TRUE(fails(2, lathe({"export", "run", "--to", "val.txt"}), {"not an empty folder"}));
  EXPECT_TRUE(fails(2, lathe({"export", "run", "--to", "x", "--dtype", "int8"}), {"--dtype", "fp32 or bf16"}));
  EXPECT_TRUE(fails(1, lathe({"export", "run", "--to", "x"}, {.max_file_bytes = 4096}), {"cannot write"}));
  EXPECT_FALSE(exists("x"));
  EXPECT_EQ(snapshot(), before);
}

TEST_F(HfCommands, AModelThatCannotBeExportedIsToldSoBeforeItTrains) {
  const Outcome outcome = train({"model.activation=gelu"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_TRUE(mentions(outcome.err, {"lathe export", "model.activation = gelu"}));
  EXPECT_TRUE(fails(2, lathe({"export", "run", "--to", "x"}), {"llama", "model.activation = gelu"}));
  EXPECT_FALSE(exists("x"));
}

TEST_F(HfCommands, ARunOutlivesTheFolderThatItStartedFrom) {
  ASSERT_TRUE(succeeds(train({"out=first"})));
  ASSERT_TRUE(succeeds(lathe({"export", "first", "--to", "source"})));
  const Words tune = {"model.init_from=source", "model.dim=null"};
  ASSERT_TRUE(succeeds(train(tune + Words{"out=unbroken"})));
  ASSERT_TRUE(succeeds(train(tune + Words{"train.stop_after=3"})));
  EXPECT_TRUE(mentions(read("run/config.yaml"), {"tokenizer: source"}));
  fs::remove_all(dir / "source");

  EXPECT_TRUE(fails(2, train(tune + Words{"--restart"}), {"source"}));
  ASSERT_TRUE(succeeds(train(tune + Words{"out=branch", "train.resume_from=run"})));
  ASSERT_TRUE(succeeds(train(tune)));
  expect_same_run("run", "unbroken");
  expect_same_run("branch", "unbroken");
  EXPECT_EQ(loss_of({"run"}), column("val_loss").back());
  ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "exported"})));
  EXPECT_EQ(sample("exported"), sample("run"));
  EXPECT_TRUE(fails(2, train(tune + Words{"out=new"}), {"model.init_from = source is not a folder"}));
}

TEST_F(HfCommands, ARunKeepsTheTokenizerOfItsPreparedData) {
  ASSERT_TRUE(succeeds(lathe({"data", "prepare", "train.txt", "--out", "data", "--tokenizer", "bpe:280"})));
  ASSERT_TRUE(succeeds(train({"data.train=data/train_*.bin"})));
  const std::string text = sample("run");
  fs::remove_all(dir / "data");
  EXPECT_EQ(sample("run"), text);
  EXPECT_TRUE(mentions(lathe({"eval", "run"}).out, {std::to_string(column("val_bpb").back()) + "  bits per byte"}));
  ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "exported"})));
  EXPECT_EQ(sample("exported"), text);
}

TEST_F(HfCommands, ARunKeepsATokenizerOfLlmCsFormatToo) {
  dir.write("train.bin", gpt2_shard(counting_ids(600, 3)));
  dir.write("tokenizer.bin", tokenizer_file({"zero ", "one ", "two "}, 2));
  ASSERT_TRUE(succeeds(train({"data.train=train.bin", "data.val=null", "data.tokenizer=tokenizer.bin"})));
  fs::remove(dir / "tokenizer.bin");
  EXPECT_TRUE(mentions(lathe({"sample", "run", "--prompt-ids", "0,1", "--tokens", "1"}).out, {"zero one "}));
  EXPECT_TRUE(fails(0, lathe({"export", "run", "--to", "exported"}), {"no tokenizer"}));
}

class HfRanks : public HfWorkspace {
 protected:
  void SetUp() override { skip_without_mpi(); }
};

// Muon's owners hold whole matrices or experts, and AdamW's may hold any range.
TEST_F(HfRanks, ImportAndExportGiveTheSameBitsAtEveryStage) {
  for (const auto& [name, rule] :
       {std::pair{"v4_gpt2", "adamw"}, std::pair{"qwen3_moe_fused", "muon"}, std::pair{"deepseek_v3_fp8", "adamw"}}) {
    use_fixture(name);
    const auto exported = [&](const std::string& out, const Words& words, const Launch& launch) {
      const Words common = {"out=" + out,
                            "optimizer.name=" + std::string(rule),
                            "dist.reproducible=true",
                            "train.steps=2",
                            "train.micro_batch_size=1",
                            "train.batch_size=3"};
      EXPECT_TRUE(succeeds(train(common + words, launch)));
      EXPECT_TRUE(succeeds(lathe({"export", out, "--to", out + "/exported"})));
      return digest_file(dir / out / "exported/model.safetensors");
    };
    const FileDigest alone = exported(name, {}, {});
    for (const std::string stage : {"0", "1", "2", "3"}) {
      EXPECT_EQ(exported(name + stage, {"dist.zero_stage=" + stage}, on_ranks(3)), alone) << name << stage;
    }
  }
}

TEST_F(HfRanks, ABranchOfAnImportedRunMayHaveOtherRanks) {
  use_fixture("mixtral");
  const Words common = {"dist.reproducible=true", "train.micro_batch_size=1", "train.keep_every=4"};
  ASSERT_TRUE(succeeds(train(common)));
  const Words branch = {"out=branch", "train.resume_from=run/checkpoints/step_00000004", "dist.zero_stage=3"};
  ASSERT_TRUE(succeeds(train(common + branch, on_ranks(2))));
  expect_same_bits("branch", "run");
}

}  // namespace
}  // namespace lathe
