#include "tests/apps/workspace.h"
#include "tests/data/shard_files.h"

namespace lathe {
namespace {

// Each mistake is made with --restart over a real run, which must come through untouched.
class BadInput : public Workspace {
 protected:
  void SetUp() override {
    ASSERT_TRUE(succeeds(train({"train.stop_after=2"})));
    before_ = snapshot();
  }

  testing::AssertionResult refused(const Words& arguments, std::initializer_list<std::string_view> parts,
                                   const Launch& launch = {}) const {
    const Outcome outcome = train(arguments + Words{"--restart"}, launch);
    if (snapshot() != before_) return testing::AssertionFailure() << "the run was changed:\n" << outcome.err;
    return fails(2, outcome, parts);
  }

 private:
  std::map<std::string, std::string> before_;
};

TEST_F(BadInput, Keys) {
  EXPECT_TRUE(refused({"trian.steps=3"}, {"command line", "trian", "did you mean train?"}));
  EXPECT_TRUE(refused({"train.seqlen=3"}, {"train.seqlen", "did you mean seq_len?"}));
  EXPECT_TRUE(refused({"train.gradient_accumulation_steps=2"}, {"is an unknown key; the keys here are"}));
  EXPECT_TRUE(refused({"data.shufle=false"}, {"data.shufle", "did you mean shuffle?"}));
  EXPECT_TRUE(refused({"dist.zero=1"}, {"dist.zero", "zero_stage"}));
  EXPECT_TRUE(refused({"optimizer.ns_steps=5"}, {"optimizer.ns_steps", "adamw"}));
  EXPECT_TRUE(refused({"train.steps"}, {"key=value"}));
  dir.write("tiny.yaml", read("tiny.yaml") + "sede: 3\n");
  EXPECT_TRUE(refused({}, {"tiny.yaml:14", "sede", "did you mean seed?"}));
}

TEST_F(BadInput, Values) {
  EXPECT_TRUE(refused({"train.steps=0"}, {"train.steps = 0", "at least 1"}));
  EXPECT_TRUE(refused({"train.grad_clip=.nan"}, {"train.grad_clip", "not a number"}));
  EXPECT_TRUE(refused({"train.keep_last=many"}, {"train.keep_last", "whole number"}));
  EXPECT_TRUE(refused({"dist.zero_stage=4"}, {"dist.zero_stage = 4", "at most 3"}));
  EXPECT_TRUE(refused({"device=gpu"}, {"device = gpu", "cuda"}));
  EXPECT_TRUE(refused({"train.precision=fp16"}, {"train.precision", "bf16"}));
  EXPECT_TRUE(refused({"out=''"}, {"out is empty"}));
}

TEST_F(BadInput, SettingsThatConflict) {
  EXPECT_TRUE(refused({"train.micro_batch_size=3"}, {"does not divide train.batch_size = 4", "1, 2 or 4"}));
  EXPECT_TRUE(refused({"model.heads=3"}, {"model.heads = 3 does not divide"}));
  EXPECT_TRUE(refused({"train.steps=5", "train.tokens=500"}, {"train.tokens", "only one"}));
  EXPECT_TRUE(refused({"train.master_weights=false"}, {"command line: train.master_weights", "bf16"}));
  EXPECT_TRUE(refused({"train.eval_tokens=8"}, {"train.eval_tokens = 8", "train.seq_len = 16"}));
  EXPECT_TRUE(refused({"data.train=train.txt", "data.synthetic_tokens=99"}, {"only one"}));
  EXPECT_TRUE(refused({"data.synthetic_tokens=99"}, {"model.vocab_size", "set it"}));
  EXPECT_TRUE(refused({"optimizer.groups=[{roles: [router], freeze: true}]"}, {"optimizer.groups[0]"}));
}

TEST_F(BadInput, TooLargeForMemory) {
  EXPECT_TRUE(refused({"model.dim=262144", "model.layers=64", "model.heads=64"},
                      {"too large", "of weights and gradients", "of optimizer state", "smaller model"}));
  EXPECT_TRUE(refused({"model.layers=1024", "model.hidden=256", "train.batch_size=65536", "train.seq_len=64"},
                      {"too large", "of activations", "set train.micro_batch_size="}));
}

TEST_F(BadInput, Data) {
  const std::string shard = gpt2_shard(counting_ids(1000, 300));
  dir.write("whole.bin", shard);
  dir.write("cut.bin", shard.substr(0, 1500));
  dir.write("short.txt", "sixteen bytes...");
  dir.write("tokenizer.bin", tokenizer_file(std::vector<std::string>(300, "x"), 0));
  EXPECT_TRUE(refused({"data.train=nothing_*.bin"}, {"command line: data.train", "no file matches 'nothing_*.bin'"}));
  EXPECT_TRUE(refused({"data.train=datasets/fineweb10b/*.bin"}, {"run `lathe data fetch fineweb10b`"}));
  EXPECT_TRUE(refused({"data.train=datasets/fineweb10b-mine"}, {"check the path"}));
  EXPECT_TRUE(refused({"data.train=null"}, {"tiny.yaml:4: data.train is missing"}));
  EXPECT_TRUE(refused({"data.train=cut.bin"}, {"cut.bin", "promises 1000", "holds 238"}));
  EXPECT_TRUE(refused({"data.train=short.txt"}, {"short.txt holds 16 tokens", "= 17"}));
  EXPECT_TRUE(refused({"data.val={web: short.txt}"}, {"data.val.web is too short"}));
  EXPECT_TRUE(refused({"data.val={'a b': val.txt}"}, {"not a usable name"}));
  EXPECT_TRUE(refused({"data.train=whole.bin", "data.tokenizer=bytes"}, {"whole.bin", "token 256 at position 256"}));
  EXPECT_TRUE(refused({"data.val=whole.bin"}, {"data.val", "token 256 at position 256"}));
  EXPECT_TRUE(refused({"data.train=whole.bin"}, {"tiny.yaml:4: data.val", "another format"}));
  EXPECT_TRUE(refused({"data.tokenizer=tokenizer.bin"}, {"train.txt is text", "cannot encode"}));
  EXPECT_TRUE(refused({"data.tokenizer=gpt2", "model.vocab_size=300"}, {"data.tokenizer", "'gpt2' is not supported"}));
}

TEST_F(BadInput, ABadTokenDeepInALargeShardKeepsTheStepsBeforeIt) {
  std::vector<uint32_t> start = counting_ids(1000, 100);
  start[3 * 64 + 10] = 999;  // in step 4
  const auto shard = dir.write("large.bin", llmc_header({20240520, 1, 40'000'000}) + gpt2_shard(start).substr(1024));
  std::filesystem::resize_file(shard, 1024 + 80'000'000);
  const Words settings = {"data.train=large.bin", "data.tokenizer=bytes", "data.shuffle=false"};
  EXPECT_TRUE(refused(settings + Words{"train.batch_size=16"}, {"token 999 at position 202"}));
  EXPECT_TRUE(fails(2, train(settings + Words{"out=partial"}), {"data.train: large.bin: token 999 at position 202"}));
  EXPECT_EQ(checkpoints("partial"), std::vector<int64_t>{3});
}

TEST_F(BadInput, FilesAndFolders) {
  EXPECT_TRUE(fails(2, lathe({"train", "missing.yaml"}), {"missing.yaml"}));
  EXPECT_TRUE(fails(2, lathe({"train", "run"}), {"run/config.yaml"}));
  EXPECT_TRUE(refused({"out=train.txt"}, {"train.txt is not a folder"}));
  EXPECT_TRUE(refused({"out=train.txt/run"}, {"cannot create"}));
  EXPECT_TRUE(refused({"out=new", "model.heads=3"}, {}));
  EXPECT_FALSE(exists("new"));
  dir.write("tiny.yaml", "model:\n  dim: [1\n");
  EXPECT_TRUE(refused({}, {"tiny.yaml:", "not valid YAML"}));
}

TEST_F(BadInput, CudaWithoutAGpuIsNeverACpuRun) {
  EXPECT_TRUE(refused({"device=cuda"}, {"command line: device"}, {.environment = {"CUDA_VISIBLE_DEVICES="}}));
}

TEST_F(BadInput, OneOfSeveralRanksIsNeverAnotherCopy) {
  EXPECT_TRUE(refused({}, {"mpirun", "OMPI_COMM_WORLD_SIZE=2"}, {.environment = {"OMPI_COMM_WORLD_SIZE=2"}}));
  EXPECT_TRUE(refused({}, {"srun", "SLURM_PROCID"}, {.environment = {"SLURM_STEP_NUM_TASKS=8"}}));
  EXPECT_TRUE(refused({}, {"torchrun"}, {.environment = {"WORLD_SIZE=4", "RANK=0"}}));
  // A batch script runs once, however many tasks its allocation has.
  EXPECT_TRUE(succeeds(train({}, {.environment = {"SLURM_NTASKS=8", "SLURM_PROCID=0", "WORLD_SIZE=1"}})));
}

}  // namespace
}  // namespace lathe
