#include "tests/faults/faulty_run.h"

#include <fmt/core.h>

#include <cstdlib>
#include <sstream>

#include "tests/data/shard_files.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// SOAP refreshes its bases between saves, the rounding is stochastic, and an epoch ends in step 5.
constexpr const char* kConfig = R"(out: run
device: cpu
model: {layers: 1, dim: 8, heads: 2, hidden: 12}
data: {train: train.bin, val: val.bin, tokenizer: tokenizer.bin}
train: {steps: 10, seq_len: 8, batch_size: 6, micro_batch_size: 2, threads: 1, eval_every: 3, checkpoint_every: 2,
        param_metrics_every: 1}
optimizer: {name: soap, lr: 1e-2, precondition_frequency: 3, state_dtype: int8}
dist: {reproducible: true}
)";

}  // namespace

bool wants_long_tests() { return std::getenv("LATHE_LONG_TESTS") != nullptr; }

void FaultyRun::SetUp() {
  if (ranks() > 1) skip_without_mpi();
  dir.write("tiny.yaml", kConfig);
  dir.write("train.bin", gpt2_shard(counting_ids(210, 29)));
  dir.write("val.bin", gpt2_shard(counting_ids(50, 23)));
  dir.write("tokenizer.bin", tokenizer_file(std::vector<std::string>(30, "x"), 0));
  ASSERT_TRUE(succeeds(train({"out=unbroken"})));
}

Launch FaultyRun::on_all_ranks(const std::string& prelude) const {
  if (ranks() > 1) return on_ranks(ranks(), prelude);
  return {.launcher = {"sh", "-c", "rank=0; echo $$ > pid.0; " + prelude + "\nexec \"$0\" \"$@\""}};
}

// The shim is copied, since LD_PRELOAD cannot name a path with a space in it.
Launch FaultyRun::under(const Fault& fault) const {
  fs::copy(fs::read_symlink("/proc/self/exe").parent_path() / "lathe_fault_shim.so", dir / "shim.so",
           fs::copy_options::skip_existing);
  dir.write("hits", "");
  const std::string prelude = fmt::format(
      "export LD_PRELOAD=./shim.so ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0; [ $rank != {} ] || export "
      "FAULT_FOLDER=\"$(pwd -P)/run\" FAULT_LOG=hits FAULT={} FAULT_AT='{}' FAULT_SKIP={} FAULT_DELAY_US={}",
      fault.rank, fault.kind, fault.at, fault.skip, fault.delay_us);
  return on_all_ranks(prelude);
}

Outcome FaultyRun::train_with(const Fault& fault, const Words& arguments) const {
  return train(arguments, under(fault));
}

Words FaultyRun::hits() const {
  Words calls;
  std::istringstream lines(read("hits"));
  for (std::string line; std::getline(lines, line);) calls.push_back(line);
  return calls;
}

void FaultyRun::reset_to_step(int64_t step) const {
  const std::string copy = fmt::format("at_{}", step);
  if (!exists(copy)) {
    ASSERT_TRUE(succeeds(train({"out=" + copy, fmt::format("train.stop_after={}", step)}, on_all_ranks())));
  }
  fs::remove_all(dir / "run");
  fs::copy(dir / copy, dir / "run", fs::copy_options::recursive);
}

void FaultyRun::expect_unbroken_result() const {
  expect_same_bits("run", "unbroken");
  for (const char* key : {"epoch", "lr", "clip_factor", "val_bpb"}) EXPECT_EQ(column(key), column(key, "unbroken"));
  EXPECT_TRUE(read("run/param_metrics.jsonl") == read("unbroken/param_metrics.jsonl"));
  EXPECT_EQ(read("run/status"), "finished\n");
}

void FaultyRun::expect_to_recover() const {
  const Outcome outcome = train();
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_EQ(outcome.err, "");
  expect_unbroken_result();
}

}  // namespace lathe
