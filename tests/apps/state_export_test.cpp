// lathe export --state.
#include <cmath>

#include "runtime/device.h"
#include "runtime/io/safetensors.h"
#include "tests/apps/workspace.h"

namespace lathe {
namespace {

class StateExport : public Workspace {
 protected:
  SafetensorsFile state_after_one_step(const std::string& run, const Words& settings) const {
    EXPECT_TRUE(succeeds(train(settings + Words{"out=" + run, "train.stop_after=1", "train.grad_clip=0"})));
    EXPECT_TRUE(succeeds(lathe({"export", run, "--state", "--to", run + "-state"})));
    return SafetensorsFile(dir / (run + "-state") / "optimizer.safetensors");
  }

  static std::vector<float> values(const SafetensorsFile& file, const std::string& name) {
    return file.read(name, open_device(DeviceKind::cpu)).to_floats();
  }
};

// The head is longer than a chunk. After one step, m = (1 - beta1) g and v = (1 - beta2) g^2.
TEST_F(StateExport, HoldsAdamsMomentsInTheirParametersShapes) {
  const SafetensorsFile file = state_after_one_step(
      "run", {"model.vocab_size=5000", "optimizer={beta1: 0.5, beta2: 0.75}", "train.param_metrics_every=1"});
  EXPECT_EQ(file.entry("head.weight/m").shape, (Shape{5000, 16}));
  EXPECT_EQ(file.entry("final_norm.weight/v").shape, (Shape{16}));
  EXPECT_EQ(file.metadata().at("optimizer_steps"), "1");
  EXPECT_EQ(file.metadata().at("head.weight/rule"), "adamw");

  std::vector<float> squares = values(file, "head.weight/m");
  double sum = 0;
  for (float& value : squares) sum += value *= value;
  EXPECT_TRUE(is_close(values(file, "head.weight/v"), squares, 1e-5));
  EXPECT_NEAR(2 * std::sqrt(sum) / records("run/param_metrics.jsonl").at(0)["params.head.weight.grad_norm"], 1, 1e-5);
}

// The first gradient is the same in each run. An expert's 16 x 21 elements end within a quantization block.
// Neighbouring codes are at most 4/255 of their block's largest value apart.
TEST_F(StateExport, DecodesEveryStateTypeToWithinItsRounding) {
  const Words moe = {"model={hidden: 21, vocab_size: 5000, moe: {experts: 3}}", "optimizer.name=muon"};
  const SafetensorsFile exact = state_after_one_step("fp32", moe);
  for (const std::string type : {"bf16", "int8"}) {
    const SafetensorsFile file = state_after_one_step(type, moe + Words{"optimizer.state_dtype=" + type});
    ASSERT_EQ(file.entries().size(), exact.entries().size());
    int stacks = 0;
    for (const auto& [name, entry] : exact.entries()) {
      ASSERT_EQ(file.entry(name).shape, entry.shape);
      const std::vector<float> expected = values(exact, name);
      const std::vector<float> actual = values(file, name);
      const bool is_stack = entry.shape.dims() == 3;
      stacks += is_stack ? 1 : 0;
      const size_t unit_size = expected.size() / (is_stack ? 3 : 1);
      for (size_t first = 0, end = 0; first < expected.size(); first = end) {
        end = std::min(first + 64, (first / unit_size + 1) * unit_size);
        float largest = 0;
        for (size_t i = first; i < end; ++i) largest = std::max(largest, std::abs(expected[i]));
        for (size_t i = first; i < end; ++i) ASSERT_NEAR(actual[i], expected[i], largest * 4 / 255) << name << " " << i;
      }
    }
    EXPECT_EQ(stacks, 3);
  }
}

TEST_F(StateExport, RefusesWhatHasNoStateAndLeavesNothing) {
  ASSERT_TRUE(succeeds(train({"optimizer={name: sgd, momentum: 0}", "train.stop_after=1"})));
  ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "model"})));
  const Words command = {"export", "--state", "--to", "state"};
  EXPECT_TRUE(fails(2, lathe(command + Words{"run"}), {"keeps no state"}));
  EXPECT_TRUE(fails(2, lathe(command + Words{"model"}), {"Hugging Face folder"}));
  EXPECT_TRUE(fails(2, lathe(command + Words{"run", "--dtype", "bf16"}), {"always writes fp32"}));
  EXPECT_TRUE(fails(2, lathe(command + Words{"run", "data.tokenizer=bytes"}), {"no effect with --state"}));
  EXPECT_TRUE(fails(2, lathe({"export", "run", "--state", "--to", "model"}), {"not an empty folder"}));
  EXPECT_FALSE(exists("state") || exists("state.partial"));
}

}  // namespace
}  // namespace lathe
