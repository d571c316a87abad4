#include "apps/train/choices.h"

#include <cmath>

#include "apps/saved_model.h"
#include "tests/apps/workspace.h"
#include "tests/data/shard_files.h"

namespace lathe {
namespace {

constexpr const char* kLines = R"({"context": "the cat", "choices": ["sees rain.", "zzz", "é"], "label": 0}
{"context": "a dog \n", "choices": ["q", "likes"], "label": 1}
{"context": "", "choices": ["nobody", "my friend paints"], "label": 0}
{"context": "my friend forgets the moon. nobody", "choices": ["sees", "x"], "label": 1}
)";

// From the plain logits of one sequence of bytes.
double log_likelihood(const Transformer& model, const std::string& context, const std::string& continuation) {
  const std::string text = context + continuation;
  const std::vector<uint8_t> bytes(text.begin(), text.end());
  const std::vector<int32_t> inputs(bytes.begin(), bytes.end() - 1);
  const Tensor tokens = Tensor::from_ints(model.device(), {1, std::ssize(inputs)}, inputs);
  const std::vector<float> logits = model.logits(tokens).to_floats();
  double sum = 0;
  for (size_t t = context.size() - 1; t < inputs.size(); ++t) {
    double total = 0;
    for (size_t id = 0; id < 256; ++id) total += std::exp(double{logits[256 * t + id]});
    sum += logits[256 * t + bytes[t + 1]] - std::log(total);
  }
  return sum;
}

class Choices : public Workspace {
 protected:
  Choices() { dir.write("choices.jsonl", kLines); }

  Outcome score(const Words& arguments = {}, const std::string& file = "choices.jsonl",
                const Launch& launch = {}) const {
    return lathe(Words{"eval", "run", "--choices", file, "--json"} + arguments, launch);
  }
  Outcome fit(const Words& arguments = {}) const { return train(Words{"model.max_seq_len=24"} + arguments); }
};

TEST_F(Choices, ScoresAreTheLogLikelihoodsOfTheContinuationsInAnyBatches) {
  ASSERT_TRUE(succeeds(fit({"optimizer.weight_ema=0.9"})));
  SavedModel saved(dir / "run", std::nullopt, {}, {});
  const Transformer& model = saved.load().model;
  const auto of = [&](const char* context, const char* rest) { return log_likelihood(model, context, rest); };
  const std::vector<std::vector<double>> expected = {
      {of("the cat", " sees rain."), of("the cat", " zzz"), of("the cat", " é")},
      {of("a dog", " \n q"), of("a dog", " \n likes")},
      {of("\n", " nobody"), of("\n", " my friend paints")},
      {of("ets the moon. nobody", " sees"), of("orgets the moon. nobody", " x")}};  // 25 bytes each

  for (const std::string size : {"1", "4", "100"}) {
    const Outcome outcome = score({"--to", "scores.jsonl", "train.micro_batch_size=" + size});
    ASSERT_TRUE(succeeds(outcome));
    const Record result = parse_json_lines(outcome.out).at(0);
    EXPECT_EQ((std::vector{result["step"], result["examples"], result["truncated"]}), (std::vector{8.0, 4.0, 1.0}));
    const std::vector<Record> lines = records("scores.jsonl");
    ASSERT_EQ(lines.size(), expected.size());
    for (size_t i = 0; i < lines.size(); ++i) {
      ASSERT_EQ(lines[i].numbers.size(), expected[i].size());
      for (size_t j = 0; j < expected[i].size(); ++j) EXPECT_NEAR(lines[i][std::to_string(j)], expected[i][j], 1e-4);
    }
  }
  EXPECT_TRUE(
      mentions(lathe({"eval", "run", "--choices", "choices.jsonl"}).out, {"4 examples, 1 truncated", "\nacc_norm "}));
}

TEST_F(Choices, EachAccuracyDividesByItsOwnLengthAndATieGoesToTheFirst) {
  // The choices have 1, 4 and 2 code points, and with the space 2, 5 and 9 bytes.
  std::string lines;
  for (const char* label : {"0", "1", "1", "2", "2", "2", "2"}) {
    lines += std::string(R"({"context": "c", "choices": ["a", "abcd", "😀😀"], "label": )") + label + "}\n";
  }
  DataConfig data;
  data.tokenizer = kByteTokenizer;
  const ChoiceSet set = read_choices(dir.write("seven.jsonl", lines), data, {256, 16});
  const auto shares = [&](const std::vector<double>& each) {
    std::vector<double> scores;
    for (int i = 0; i < 7; ++i) scores.insert(scores.end(), each.begin(), each.end());
    const auto [plain, by_code_point, by_token] = accuracies(set, scores);
    return std::vector{plain.second, by_code_point.second, by_token.second};
  };
  // By code point these are -4, -2 and -4.5, and by token -2, -1.6 and -1.
  EXPECT_EQ(shares({-4, -8, -9}), (std::vector{1 / 7.0, 2 / 7.0, 4 / 7.0}));
  EXPECT_EQ(shares({-9, -3, -3})[0], 2 / 7.0);
  EXPECT_TRUE(std::isnan(shares({-1, NAN, -3})[0]));
}

TEST_F(Choices, AFileReadsAlikeHoweverItWasSaved) {
  ASSERT_TRUE(succeeds(fit()));
  const std::string expected = score({"--to", "expected"}).out;
  dir.write("saved.txt",
            "\xef\xbb\xbf"
            R"({"ind": 7, "ctx": "the cat", "ctx_a": "the", "endings": ["sees rain.", "zzz", "\u00e9"], "label": "0"})"
            "\r\n\r\n"
            R"({"label": 1.0, "context": "a dog \n", "choices": ["q", "likes"]})"
            "\r\n  \r\n"
            R"({"context": "", "ctx": "unused", "choices": ["nobody", "my friend paints"], "label": 0})"
            "\r\n"
            R"({"context": "my friend forgets the moon. nobody", "choices": ["sees", "x"], "label": "1"})");
  EXPECT_EQ(score({"--to", "scores"}, "saved.txt").out, expected);
  EXPECT_EQ(read("scores"), read("expected"));
  const Launch compressed = {.launcher = {"/bin/sh", "-c", R"(gzip < saved.txt | "$0" "$@")"}};
  EXPECT_EQ(score({}, "-", compressed).out, expected);
}

TEST_F(Choices, ABadLineIsNamed) {
  ASSERT_TRUE(succeeds(fit()));
  const std::string start = R"({"context": "a", "choices": ["b", "c"])";
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {start, "not valid JSON"},
           {"[1]", "not an object"},
           {start + "}", R"(no field "label", but "choices" and "context")"},
           {start + R"(, "label": 2})", "from 0 to 1"},
           {start + R"(, "label": -1})", "the label is -1"},
           {start + R"(, "label": 0.5})", "the label is 0.5"},
           {start + R"(, "label": "B"})", R"(the label is "B")"},
           {start + R"(, "label": true})", "the label is true"},
           {R"({"context": null, "choices": ["b", "c"], "label": 0})", "of type null"},
           {R"({"context": "a", "choices": ["b"], "label": 0})", "two or more strings"},
           {R"({"context": "a", "choices": ["b", 3], "label": 0})", "two or more strings"},
           {R"({"context": "a", "choices": ["b", "twenty-four bytes follow"], "label": 0})",
            "choice 1 alone has 25"}}) {
    dir.write("bad.jsonl", kLines + ("\n" + line));
    EXPECT_TRUE(fails(2, score({"--to", "scores"}, "bad.jsonl"), {"bad.jsonl:6: ", cause}));
  }
  dir.write("bad.jsonl", "\n");
  EXPECT_TRUE(fails(2, score({}, "bad.jsonl"), {"bad.jsonl holds no example"}));
  EXPECT_FALSE(exists("scores"));
  dir.write("odd.jsonl", R"({"context": "a", "choices": ["b", ""], "label": 0})");
  EXPECT_TRUE(fails(0, score({}, "odd.jsonl"), {"odd.jsonl:1: a choice is empty"}));
}

TEST_F(Choices, NeedATokenizerAndAVocabularyThatHoldsTheirTokens) {
  dir.write("ids.bin", gpt2_shard(counting_ids(100)));
  ASSERT_TRUE(succeeds(fit({"data.train=ids.bin", "data.val=null", "model.vocab_size=128"})));
  EXPECT_TRUE(fails(2, score(), {"no tokenizer", "data.tokenizer"}));
  EXPECT_TRUE(fails(2, score({"data.tokenizer=bytes"}), {"choices.jsonl:1: ", "128 ids"}));
}

TEST_F(Choices, ScoresReplaceOnlyScoresAndOnlyWhole) {
  ASSERT_TRUE(succeeds(fit()));
  dir.write("out/scores", "[-1.5,null]\n");
  dir.write("ids.jsonl", "[15496, 995]\n");
  const auto before = snapshot(".");
  EXPECT_TRUE(fails(2, score({"--to", "./choices.jsonl"}), {"the benchmark itself"}));
  EXPECT_TRUE(fails(2, score({"--to", "ids.jsonl"}), {"other than scores"}));
  EXPECT_TRUE(fails(2, score({"--to", "run/config.yaml"}), {"other than scores"}));
  EXPECT_TRUE(fails(2, score({"--to", "absent/scores"}), {"no folder absent"}));
  EXPECT_TRUE(fails(2, lathe({"eval", "run", "--to", "scores"}), {"--choices"}));
  EXPECT_TRUE(fails(2, score({"data.val=val.txt"}), {"data.val has no effect"}));
  EXPECT_TRUE(fails(1, score({"--to", "out/scores"}, "choices.jsonl", {.max_file_bytes = 100}), {"out/scores"}));
  EXPECT_EQ(snapshot("."), before);
  ASSERT_TRUE(succeeds(score({"--to", "out/scores"})));
  EXPECT_EQ(count_lines("out/scores"), 4);
}

TEST_F(Choices, AreScoredAtEachValidationWithTheEvaluationWeights) {
  // A model of bytes soon prefers frequent letters. Averaged weights learn that later.
  std::string lines;
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    for (const char* other : {"b", "e", "s", "~", "th"}) {
      lines += std::string(R"({"context": "the", "label": 0, "choices": [")") + letter + R"(", ")" + other + "\"]}\n";
    }
  }
  dir.write("choices.jsonl", lines);
  const Words settings = {"optimizer.weight_ema=0.999", "train.eval_choices=choices.jsonl"};
  ASSERT_TRUE(succeeds(fit(settings)));
  for (const int step : {4, 8}) {
    const Record result = parse_json_lines(score({"--step", std::to_string(step)}).out).at(0);
    for (const std::string key : {"acc", "acc_norm", "acc_token"}) {
      EXPECT_EQ(column("val_" + key).at(step / 4 - 1), result[key]);
    }
  }
  ASSERT_TRUE(succeeds(fit({settings[1], "out=plain"})));
  EXPECT_NE(column("val_acc", "plain"), column("val_acc"));
  ASSERT_TRUE(succeeds(fit({settings[0], "out=unscored"})));
  expect_same_run("run", "unscored");

  std::string events;
  for (const auto& [path, checksum] : snapshot()) {
    if (path.find("tfevents") != std::string::npos) events += read(path);
  }
  EXPECT_NE(events.find("val_acc_norm"), std::string::npos);
}

TEST_F(Choices, OfARunAreCheckedAtTheStartAndMayChangeOnAResume) {
  dir.write("bad.jsonl", kLines + std::string("{}"));
  EXPECT_TRUE(fails(2, fit({"train.eval_choices=bad.jsonl"}), {"train.eval_choices: bad.jsonl:5: "}));
  EXPECT_TRUE(fails(2, fit({"train.eval_choices=choices.jsonl", "data.val=null"}), {"train.eval_choices", "data.val"}));
  EXPECT_FALSE(exists("run"));

  ASSERT_TRUE(succeeds(fit({"train.stop_after=4"})));
  ASSERT_TRUE(succeeds(fit({"train.eval_choices=choices.jsonl", "train.stop_after=6"})));
  dir.write("choices.jsonl", R"({"context": "a", "choices": ["b", "b"], "label": 0})");
  ASSERT_TRUE(succeeds(fit({"train.eval_choices=choices.jsonl"})));
  EXPECT_EQ(column("val_acc"), std::vector{1.0});
  std::filesystem::remove(dir / "choices.jsonl");
  EXPECT_TRUE(succeeds(lathe({"eval", "run"})));
}

}  // namespace
}  // namespace lathe
