#include "runtime/device.h"
#include "runtime/io/safetensors.h"
#include "tests/apps/workspace.h"

namespace lathe {
namespace {

class EvaluationWeights : public Workspace {
 protected:
  double evaluated(const Words& arguments) const {
    const Outcome outcome = lathe(Words{"eval"} + arguments + Words{"device=cpu", "--json"});
    EXPECT_TRUE(succeeds(outcome));
    return parse_json_lines(outcome.out).at(0)["val_loss"];
  }
};

TEST_F(EvaluationWeights, ServeValidationEvalAndExportButNotTraining) {
  for (const std::string keys : {"weight_ema: 0.9", "name: schedule_free, beta1: {from: 0.5, to: 0.9, steps: 20}"}) {
    const std::string optimizer = "optimizer={lr: 1e-2, " + keys + "}";
    ASSERT_TRUE(succeeds(train({optimizer, "--restart"})));
    ASSERT_TRUE(succeeds(train({optimizer, "--restart", "out=unseen", "train.eval_every=8"})));
    EXPECT_EQ(final_bits(), final_bits("unseen")) << keys;

    const double loss = column("val_loss").back();
    EXPECT_EQ(evaluated({"run"}), loss) << keys;
    std::filesystem::remove_all(dir / "model");
    ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "model"})));
    EXPECT_NEAR(evaluated({"model", "data.val=val.txt", "train.eval_tokens=256"}), loss, 1e-6) << keys;
  }
}

TEST_F(EvaluationWeights, OfWeightEmaLagBehindTheSameTraining) {
  ASSERT_TRUE(succeeds(train({"out=plain"})));
  ASSERT_TRUE(succeeds(train({"optimizer.weight_ema=0.99"})));
  EXPECT_EQ(column("loss"), column("loss", "plain"));
  EXPECT_GT(column("val_loss").back(), column("val_loss", "plain").back() + 0.01);
}

TEST_F(EvaluationWeights, AndLearningRateFactorsAreCheckedInAReplaysMetadata) {
  const Tensor one = Tensor::from_floats(open_device(DeviceKind::cpu), {1}, std::vector{1.0f});
  for (const auto& [key, value] : std::vector<std::pair<std::string, std::string>>{
           {"weights", "best"}, {"lr_factors", "[1, 1]"}, {"lr_factors", "[-1]"}, {"lr_factors", "[null]"}}) {
    write_safetensors(dir / "case", {{"init/w", one}, {"grad/1/w", one}},
                      {{"optimizer", "{}"}, {"params", "[{name: w, role: mlp}]"}, {"steps", "1"}, {key, value}});
    EXPECT_TRUE(fails(2, lathe({"optim", "replay", "case", "--to", "result"}), {"metadata." + key})) << value;
  }
}

}  // namespace
}  // namespace lathe
