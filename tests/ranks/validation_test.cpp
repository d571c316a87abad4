#include <sstream>

#include "tests/ranks/cluster.h"

namespace lathe {
namespace {

using SharedValidation = Cluster;

// The 122 sequences make 31 micro-batches, so two of three ranks are idle in the last round.
TEST_F(SharedValidation, ChoicesAndTheDocumentMaskGiveOneProcesssNumbersAtEveryStage) {
  std::istringstream text(sentences(122, 5));
  std::string lines;
  for (std::string right, wrong; std::getline(text, right) && std::getline(text, wrong);) {
    lines += R"({"context": "so", "label": 1, "choices": [")" + wrong.substr(0, 12) + R"(", ")" + right.substr(0, 12) +
             "\"]}\n";
  }
  dir.write("choices.jsonl", lines);
  const Words settings = {"dist.reproducible=true",          "train.micro_batch_size=4", "train.batch_size=8",
                          "optimizer.weight_ema=0.5",        "train.document_mask=true", "train.end_of_text=10",
                          "train.eval_choices=choices.jsonl"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=alone"})));
  ASSERT_EQ(column("val_acc", "alone").size(), 2);
  for (const std::string stage : {"0", "1", "2", "3"}) {
    ASSERT_TRUE(succeeds(train(settings + Words{"out=" + stage, "dist.zero_stage=" + stage}, on_ranks(3))));
    expect_same_bits(stage, "alone");
    for (const char* key : {"val_acc", "val_acc_norm", "val_acc_token"}) {
      EXPECT_EQ(column(key, stage), column(key, "alone")) << key << " " << stage;
    }
  }
}

}  // namespace
}  // namespace lathe
