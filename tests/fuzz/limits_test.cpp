// The limits on input files, and files as other programs save them.
#include <fmt/core.h>

#include "apps/report/run.h"
#include "apps/sweep/config.h"
#include "apps/train/config_file.h"
#include "data/paths.h"
#include "data/shards/manifest.h"
#include "dist/checkpoint/manifest.h"
#include "model/hugging_face/read_config.h"
#include "runtime/config/yaml.h"
#include "runtime/io/lines.h"
#include "runtime/io/safetensors.h"
#include "tests/apps/workspace.h"
#include "tests/data/shard_files.h"

namespace lathe {
namespace {

using Limits = Workspace;

// `pattern` for 0, 1, ..., count - 1.
std::string numbered(const std::string& pattern, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += fmt::format(fmt::runtime(pattern), i);
  return text;
}

std::string repeated(const std::string& part, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += part;
  return text;
}

std::string nested_lists(size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); }

std::string yaml_error(const std::string& text) {
  return input_error_of([&] { parse_yaml(text, "f.yaml"); });
}

TEST_F(Limits, YamlMayListManyFilesAndUseTheListAgain) {
  const std::string list = numbered("  - datasets/fineweb/train_{:06}.bin\n", 30'000);
  EXPECT_EQ(parse_yaml("train: &all\n" + list + "val: *all\n", "f.yaml").find("val")->children.size(), 30'000);
}

TEST_F(Limits, AChainOfExtends) {
  const auto error_of = [&](const std::string& name) { return input_error_of([&] { load_config_file(dir / name); }); };
  dir.write("1.yaml", "seed: 7");
  for (int i = 2; i <= 64; ++i) dir.write(fmt::format("{}.yaml", i), fmt::format("extends: {}.yaml", i - 1));
  EXPECT_EQ(load_config_file(dir / "64.yaml").find("seed")->text, "7");

  std::filesystem::create_symlink(".", dir / "here");
  dir.write("1.yaml", "extends: here/2.yaml");
  EXPECT_TRUE(mentions(error_of("3.yaml"), {"makes a cycle"}));

  dir.write("1.yaml", std::string(17 << 20, '\n'));
  EXPECT_TRUE(mentions(error_of("2.yaml"), {"1.yaml"}));
}

TEST_F(Limits, AGlobWithManyStars) {
  // There are C(40, 20) ways to share these folders among the stars.
  dir.write(repeated("d/", 20) + "deep", "");
  EXPECT_EQ(expand_paths({dir / (repeated("**/", 20) + "deep")}).size(), 1);
}

TEST_F(Limits, AModel) {
  EXPECT_TRUE(fails(2, train({"model={layers: 4096, moe: {experts: 4096}}"}), {"model.layers", "262144 experts"}));
  EXPECT_TRUE(fails(2, train({"model={layers: 4096, dim: 1048576, heads: 256, hidden: 4194304}"}), {"2^48 weights"}));
}

TEST_F(Limits, ASweep) {
  const auto error_of = [&](const std::string& sweep) {
    dir.write("s.yaml", "model: {vocab_size: 8}\ndata: {train: a, val: a}\n" + sweep);
    return input_error_of([&] { load_sweep_config(dir / "s.yaml", {}); });
  };
  const auto list = [](int count) { return "[" + numbered("1{:04},", count) + "]"; };
  EXPECT_TRUE(mentions(error_of("sweep: {method: grid, arms: {a: {search: {optimizer.lr: " + list(101) +
                                ", optimizer.weight_decay: " + list(100) + "}}}}"),
                       {"grid has 10100 points"}));
  EXPECT_TRUE(
      mentions(error_of("train: {batch_size: 1e18}\nsweep: {arms: {a: {train.batch_size: 1}}}"), {"budget of"}));
}

TEST_F(Limits, JsonThatWouldOverflowTheStack) {
  const std::string deep = R"({"format": "lathe-dataset", "a": )" + nested_lists(300'000) + R"(, "b": 1, "c": 2})";
  for (const char* name : {"manifest.json", "tokenizer.json", "config.json"}) dir.write(name, deep);
  const std::vector<std::function<void()>> readers = {[&] { read_data_manifest(dir.path()); },
                                                      [&] { load_tokenizer(dir.path()); },
                                                      [&] { read_hf_config(dir.path()); }};
  for (const auto& reader : readers) EXPECT_TRUE(mentions(input_error_of(reader), {".json", "1000"}));
}

TEST_F(Limits, ASweepsRecordHoldsOnlyWhatASweepCanWrite) {
  const auto error_of = [&](const SweepRecord& record) {
    write_sweep_record(dir.path(), record);
    return input_error_of([&] { read_sweep_record(dir.path()); });
  };
  SweepRecord record;
  TrialRecord& trial = record.trials.emplace_back();
  trial.folder = "a";
  trial.state = TrialState::finished;
  trial.loss = 1e300;
  EXPECT_TRUE(mentions(error_of(record), {"out of range"}));
  trial.tokens = -1;
  EXPECT_TRUE(mentions(error_of(record), {"not a whole number"}));
}

TEST_F(Limits, AnEndOfTextIdOutsideTheVocabulary) {
  for (const uint32_t id : {1U, UINT32_MAX}) {
    const std::filesystem::path path = dir.write("t.bin", tokenizer_file({"a"}, id));
    EXPECT_TRUE(mentions(input_error_of([&] { load_tokenizer(path); }), {"t.bin", "end-of-text"}));
  }
}

// The files are holes, which take no space.
TEST_F(Limits, AFileOneByteTooLargeIsNotRead) {
  const auto folder_with = [&](const std::string& name, int64_t bytes, const std::string& start = "{") {
    const std::filesystem::path path = dir.write(std::to_string(bytes) + name + "/" + name, start);
    std::filesystem::resize_file(path, bytes + 1);
    return path.parent_path();
  };
  const std::vector<std::function<void()>> readers = {
      [&] { load_tokenizer(folder_with("tokenizer.json", 256 << 20)); },
      [&] { load_tokenizer(folder_with("t.bin", 256 << 20, tokenizer_file({"a"}, 0)) / "t.bin"); },
      [&] { read_sweep_record(folder_with("sweep.json", 256 << 20)); },
      [&] { read_manifest(folder_with("manifest.json", 1 << 30)); },
      [&] { read_hf_config(folder_with("config.json", 32 << 20)); }};
  for (const auto& reader : readers) EXPECT_TRUE(mentions(input_error_of(reader), {"the limit"}));

  const std::string length = little_endian(100'000'001, 4) + little_endian(0, 4);
  EXPECT_TRUE(mentions(input_error_of([&] { SafetensorsFile(folder_with("w", 200'000'000, length) / "w"); }),
                       {"the header claims"}));
}

TEST_F(Limits, ALogIsReadInBoundedMemory) {
  std::filesystem::resize_file(dir.write("log", "first\n"), kMaxLogLineBytes + 100'000);
  std::vector<std::pair<size_t, bool>> lines;
  const auto note = [&](std::string_view line, bool has_ended) { lines.emplace_back(line.size(), has_ended); };
  for_each_line(dir / "log", note);
  std::filesystem::create_symlink("/dev/zero", dir / "endless");
  for_each_line(dir / "endless", note);
  EXPECT_EQ(lines, (decltype(lines){{5, true}, {kMaxLogLineBytes, false}}));
}

using OtherPrograms = Workspace;

TEST_F(OtherPrograms, MaySaveARunsLogsWithAnyLineEndAndEncoding) {
  ASSERT_TRUE(succeeds(train({"train.stop_after=4"})));
  dir.write("run/status", "diverged\n");
  const double val_loss = column("val_loss").back();
  std::map<std::string, std::string> logs;
  for (const char* name : {"run/metrics.jsonl", "run/starts.jsonl", "run/status"}) logs[name] = read(name);
  const auto build = read_run(dir / "run").aspects.at(Aspect::build);

  struct Form {
    std::string mark, line_end, padding;
  };
  for (const Form& form : {Form{"", "\r", ""}, {"\xef\xbb\xbf", "\r\n", ""}, {"\xff\xfe", "\r\n", {'\0'}}}) {
    for (const auto& [name, text] : logs) {
      std::string saved = form.mark;
      for (const char c : text) {
        for (const char byte : c == '\n' ? form.line_end : std::string{c}) saved += byte + form.padding;
      }
      dir.write(name, saved);
    }
    const lathe::Run run = read_run(dir / "run");
    EXPECT_EQ(run.status, "diverged");
    EXPECT_EQ(run.metrics.training.size(), 4);
    EXPECT_EQ(run.metrics.val_loss, val_loss);
    EXPECT_EQ(run.metrics.damaged_lines, 0);
    EXPECT_EQ(run.aspects.at(Aspect::build), build);
  }
}

TEST_F(OtherPrograms, MayNameFilesWithAnyBytes) {
  for (const char* name : {"caf\xe9.bin", "*caf\xe9 \"\\\n", "*\ufffd", "*\U0010fe80", "a\rb", "---", "... a"}) {
    ConfigNode tree;
    tree.set(name, ConfigNode::scalar(name));
    const ConfigNode copy = parse_yaml(to_yaml(tree), "f.yaml", false);
    EXPECT_EQ(copy.children.at(0).key, name);
    EXPECT_EQ(copy.children.at(0).text, name);
  }
}

TEST_F(OtherPrograms, MayPasteANoBreakSpace) {
  EXPECT_TRUE(mentions(yaml_error("out:\u00a0run\nseed: 1\n"), {"f.yaml:2", "no-break space"}));
}

TEST_F(OtherPrograms, MayWriteNullForSafetensorsMetadata) {
  const std::string header = R"({"__metadata__":null})";
  dir.write("a.safetensors", little_endian(header.size(), 4) + little_endian(0, 4) + header);
  EXPECT_TRUE(SafetensorsReader(dir / "a.safetensors").metadata().empty());
}

}  // namespace
}  // namespace lathe
