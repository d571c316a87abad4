#include "tests/apps/workspace.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>

#include "dist/checkpoint_store.h"
#include "runtime/io/file.h"
#include "runtime/random.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTinyConfig = R"(out: run
device: cpu
model: {layers: 1, dim: 16, heads: 2, hidden: 32}
data: {train: train.txt, val: val.txt}
train:
  steps: 8
  seq_len: 16
  batch_size: 4
  eval_every: 4
  eval_tokens: 256
  checkpoint_every: 4
schedule: {name: linear, warmup_steps: 2}
optimizer: {name: adamw, lr: 1e-2}
)";

void add_value(Record& record, const std::string& key, const nlohmann::json& value) {
  if (value.is_structured()) {
    for (const auto& item : value.items()) add_value(record, (key.empty() ? "" : key + ".") + item.key(), item.value());
  } else if (value.is_string()) {
    record.texts[key] = value.get<std::string>();
  } else if (value.is_boolean()) {
    record.numbers[key] = value.get<bool>() ? 1 : 0;
  } else {
    record.numbers[key] = value.is_null() ? NAN : value.get<double>();
  }
}

}  // namespace

std::vector<Record> parse_json_lines(const std::string& text) {
  std::vector<Record> records;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) add_value(records.emplace_back(), "", nlohmann::json::parse(line));
  return records;
}

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<double> one_to(int last) {
  std::vector<double> numbers(last);
  std::iota(numbers.begin(), numbers.end(), 1);
  return numbers;
}

std::string sentences(int count, uint64_t seed) {
  constexpr std::array kSubjects = {"the cat ", "a dog ", "my friend ", "nobody "};
  constexpr std::array kVerbs = {"sees ", "likes ", "paints ", "forgets "};
  constexpr std::array kObjects = {"rain.\n", "the moon.\n", "an apple.\n", "words.\n"};
  const RandomStream random(seed, Purpose::checking);
  std::string text;
  for (int i = 0; i < count; ++i) {
    const uint64_t bits = random.bits(i);
    text.append(kSubjects[bits % 4]).append(kVerbs[bits / 4 % 4]).append(kObjects[bits / 16 % 4]);
  }
  return text;
}

testing::AssertionResult fails(int status, const Outcome& outcome, std::initializer_list<std::string_view> parts) {
  if (outcome.status == status) return mentions(outcome.err, parts);
  return testing::AssertionFailure() << "exit status " << outcome.status << ":\n" << outcome.out << outcome.err;
}

testing::AssertionResult succeeds(const Outcome& outcome) { return fails(0, outcome, {}); }

Workspace::Workspace() {
  dir.write("tiny.yaml", kTinyConfig);
  dir.write("train.txt", sentences(400, 1));
  dir.write("val.txt", sentences(40, 2));
}

Outcome Workspace::lathe(const Words& arguments, const Launch& launch) const {
  return Process(dir.path(), arguments, launch).wait();
}

Outcome Workspace::train(const Words& arguments, const Launch& launch) const {
  return lathe(Words{"train", "tiny.yaml"} + arguments, launch);
}

Process Workspace::start_training(const Words& arguments) const {
  return {dir.path(), Words{"train", "tiny.yaml"} + arguments};
}

std::string Workspace::read(const std::string& name) const { return read_file(dir / name, 1 << 28); }

bool Workspace::exists(const std::string& name) const { return fs::exists(dir / name); }

int Workspace::count_lines(const std::string& name) const {
  std::ifstream file(dir / name);
  return static_cast<int>(std::count(std::istreambuf_iterator<char>(file), {}, '\n'));
}

std::vector<double> Workspace::column(const std::string& key, const std::string& run) const {
  std::vector<double> values;
  for (const Record& record : records(run + "/metrics.jsonl")) {
    if (record.has(key)) values.push_back(record[key]);
  }
  return values;
}

std::vector<int64_t> Workspace::checkpoints(const std::string& run) const {
  return CheckpointStore(dir / run / "checkpoints").steps();
}

std::string Workspace::final_bits(const std::string& run) const {
  const fs::path last = CheckpointStore(dir / run / "checkpoints").open_latest().value().folder();
  return digest_file(last / "weights-00000.safetensors").checksum +
         digest_file(last / "state-00000.safetensors").checksum;
}

std::map<std::string, std::string> Workspace::snapshot(const std::string& folder) const {
  std::map<std::string, std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(dir / folder)) {
    files[entry.path()] = entry.is_directory() ? "" : digest_file(entry.path()).checksum;
  }
  return files;
}

void Workspace::expect_same_run(const std::string& run, const std::string& expected) const {
  EXPECT_EQ(final_bits(run), final_bits(expected));
  EXPECT_EQ(column("step", run), one_to(static_cast<int>(checkpoints(expected).back())));
  for (const char* key : {"tokens", "epoch", "loss", "lr", "grad_norm", "clip_factor", "val_loss", "val_pending"}) {
    EXPECT_EQ(column(key, run), column(key, expected)) << key;
  }
}

}  // namespace lathe
