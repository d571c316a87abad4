#include "tests/fuzz/seeds.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "apps/sweep/planner.h"
#include "apps/terminal.h"
#include "apps/train/config_file.h"
#include "data/shards/manifest.h"
#include "runtime/config/yaml.h"
#include "tests/data/packed_files.h"
#include "tests/data/shard_files.h"
#include "tests/support/paths.h"

namespace lathe::fuzz {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

constexpr const char* kSentence =
    "The cat's 12345 caf\u00e9s  <|endoftext|>cafe\u0301 \u4e16\u754c!\r\n <left> a <right>  b\n";

std::string contents(const fs::path& path) { return read_file(path, 1 << 20); }

std::set<fs::path> files_in(const fs::path& folder) { return {fs::directory_iterator(folder), {}}; }

std::string header_of(const fs::path& safetensors) {
  const std::string file = contents(safetensors);
  size_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  return file.substr(sizeof length, length);
}

std::string utf16(std::string_view ascii) {
  std::string text = "\xff\xfe";
  for (const char c : ascii) text += {c, '\0'};
  return text;
}

// A shipped configuration in one file, on data in the sandbox.
Files shipped(const std::string& name) {
  ConfigNode tree = load_config_file(source_dir() / "configs" / name);
  tree.set("out", ConfigNode::scalar("out"));
  tree.set("data", parse_yaml("{train: a.txt, val: b.txt}", ""));
  return {{"main.yaml", to_yaml(tree)}, {"a.txt", std::string(80, 'a')}, {"b.txt", std::string(80, 'b')}};
}

// The sweep with the record and the folders that it leaves once each of its first trials has ended.
Files with_record(Files files) {
  const ScopedWarningHandler silence([](const std::string& /*message*/) {});
  const Sandbox sandbox(files);
  const SweepConfig config = load_sweep_config("main.yaml", {});
  SweepRecord record = Planner(config, true).plan().record;
  double loss = 3;
  for (TrialRecord& trial : record.trials) {
    trial.state = TrialState::finished;
    trial.loss = loss -= 0.125;
    files["out/" + trial.folder + "/status"] = "finished\n";
  }
  write_sweep_record(".", record);
  files["out/sweep.json"] = contents("sweep.json");
  return files;
}

void add_run(Files& files, const std::string& folder, const std::string& optimizer, double lr, int steps, double loss) {
  files[folder + "status"] = "finished\n";
  files[folder + "config.yaml"] = fmt::format(
      "out: run\nseed: 1\nmodel: {{vocab_size: 256, layers: 1, dim: 16, heads: 2}}\ndata: {{train: a.txt}}\n"
      "train: {{steps: {}, seq_len: 100, batch_size: 10}}\noptimizer: {{name: {}, lr: {}}}\n",
      steps, optimizer, lr);
  std::string& metrics = files[folder + "metrics.jsonl"];
  for (int i = 1; i <= 4; ++i) {
    metrics += fmt::format(R"({{"step":{},"tokens":{},"loss":{},"step_ms":10,"optimizer_ms":2,"val_loss":{}}})",
                           steps * i / 4, 250 * steps * i, loss + 4.5 - i, loss + 4 - i) +
               "\n";
  }
}

// AdamW at three budgets, which is enough for a speed-up; and Muon at two rates and two seeds.
Files swept() {
  Files files;
  SweepRecord record{{{"adamw", {}}, {"muon", {}}}, {4000, 8000, 16000}, {1, 2}, {}, true, {}};
  const auto add = [&](size_t arm, double lr, int steps, double loss, int64_t seed, bool wins) {
    TrialRecord& trial = record.trials.emplace_back();
    trial.folder = fmt::format("trials/{}", record.trials.size());
    trial.arm = record.arms[arm].name;
    trial.seed = seed;
    trial.tokens = 1000 * steps;
    trial.values = {{"optimizer.lr", fmt::format("{}", lr)}};
    trial.role = seed == 1 ? TrialRole::tuning : TrialRole::repeat;
    trial.state = TrialState::finished;
    trial.loss = loss;
    if (wins) record.arms[arm].winners.push_back({trial.tokens, trial.folder, {"optimizer.lr"}});
    if (steps == 8) add_run(files, trial.folder + "/", trial.arm, lr, steps, loss);
  };
  for (const int steps : {4, 8, 16}) add(0, 0.01, steps, 2 + 4.0 / steps, 1, true);
  add(1, 0.02, 8, 2.375, 1, true);
  add(1, 0.04, 8, 2.75, 1, false);
  add(1, 0.02, 8, 2.4375, 2, false);
  const TempDir folder;
  write_sweep_record(folder.path(), record);
  files["sweep.json"] = contents(folder / "sweep.json");
  return files;
}

}  // namespace

std::vector<Files> config_seeds() {
  std::vector<Files> seeds = {{
      {"main.yaml",
       "extends: base.yaml\nmodel: {layers: 2, moe: {experts: 4, top_k: 2, shared_experts: 1}}\n"
       "optimizer:\n  name: soap\n  lr: &rate 1e-3\n  state_dtype: {m: int8, v: bf16}\n"
       "  groups:\n    - {match: ['*.weight'], lr_scale: *rate}\n    - {roles: [norm], freeze: yes}\n"},
      {"base.yaml",
       "---\nout: \"out\"  # a comment\nmodel: {dim: 16, heads: 2, rope_scaling: {factor: 8}}\n"
       "data:\n  train: {a: {files: ['{a,b}*.txt'], weight: 1}}\n  val: {web: '**'}\ntrain: {tokens: 1_000}\n"},
      {"overrides", "train.steps=20\nschedule={name: wsd, warmup_fraction: 0.1}\ndist.zero_stage=3\ndata.val.b=*.txt"},
      {"a.txt", "text"},
  }};
  seeds.push_back({{"main.yaml", utf16("out: |-\r\n  out\r\nmodel:\r\n  ? vocab_size\r\n  : !!int 256\r\n")}});
  seeds.push_back({{"main.yaml",
                    "x-all: [&a {dim: 16}, &b {<<: *a, heads: 2}]\nmodel: {<<: [*b, *a], vocab_size: 0.256k}\n"
                    "train: {tokens: 1.5M}\ndata: {synthetic_tokens: 10B}\n"}});
  for (const char* name : {"quickstart.yaml", "moe.yaml", "gpt2-124m-muon.yaml", "llama3-8b.yaml"}) {
    seeds.push_back(shipped(name));
  }
  for (const fs::path& path : files_in(source_dir() / "configs/optimizers")) {
    seeds.push_back(shipped("optimizers/" + path.filename().string()));
  }
  return seeds;
}

std::vector<Files> hub_seeds() {
  const std::string page = fmt::format(
      R"([{{"type": "directory", "path": "data"}}, {{"type": "file", "path": "data/a.txt", "size": 3, "oid": "{:a<40}"}},
          {{"type": "file", "path": "data/b/c.parquet", "size": 9, "lfs": {{"oid": "{:b<64}"}}}}])",
      "", "");
  return {{{"page.json", page},
           {"overrides", "data/**/*.parquet\ndata/[ab]*"},
           {"link", R"(</a>; rel="prev", </b?cursor=1>; rel="next")"},
           {"ratelimit", R"("api";r=0;t=55)"},
           {"retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"}}};
}

std::vector<Files> sweep_seeds() {
  const auto with = [](const std::string& sweep) -> Files {
    return {{"main.yaml",
             "out: out\nmodel: {vocab_size: 256, layers: 1}\ndata: {train: a.txt, val: b.txt}\n"
             "train: {steps: 4, seq_len: 8, batch_size: 2}\nsweep:\n" +
                 sweep},
            {"a.txt", std::string(40, 'a')},
            {"b.txt", std::string(40, 'b')}};
  };
  Files grid = with(
      "  method: grid\n  tokens: [64, 128]\n  gpus: [0, 1]\n  launcher: nice -n 1\n  only: [a]\n"
      "  search: {optimizer: {lr: [1e-3, 3e-3]}, model.norm: [rms, layer]}\n  arms: {a: {}, b: {}}\n");
  grid["overrides"] = "sweep.jobs=2\nmodel.dim=16";
  return {
      grid, shipped("sweeps/quick.yaml"),
      with("  tokens_per_parameter: [0.01, 0.02]\n  keep_checkpoints: winners\n"
           "  sizes: {s: {model.dim: 32}, l: {model: {dim: 64}, tokens: [160]}}\n"
           "  arms: {a: {schedule.name: wsd, search: {optimizer.lr: {factor: 2}}}}\n"),
      with_record(with("  seeds: [1, 2]\n  extensions: 2\n  arms:\n"
                       "    a: {search: {optimizer.beta1: [0.8, 0.9], model.layers: {values: [1, 2]}}}\n"
                       "    b: {optimizer.name: muon, train.batch_size: 4, search: {optimizer.lr: {factor: 2}}}\n"))};
}

std::vector<Files> shard_seeds() {
  const std::vector<uint32_t> ids = counting_ids(40);
  Checksum checksum;
  checksum.update(gpt2_shard(ids).data(), std::ssize(gpt2_shard(ids)));
  const std::string manifest = fmt::format(
      R"({{"format": "lathe-dataset", "version": 1, "documents": 2, "text_bytes": 80,
"tokenizer": {{"name": "bytes", "vocab_size": 256, "checksum": "{0}"}},
"train": [{{"file": "train_0.bin", "tokens": 40, "checksum": "{1}"}}],
"val": [{{"file": "val_0.bin", "tokens": 40, "checksum": "{1}"}}]}})",
      vocabulary_of(*load_tokenizer(kByteTokenizer)).checksum, checksum.hex());
  return {
      {{"main.yaml", "data: {train: set, val: set}"},
       {"set/manifest.json", manifest},
       {"set/train_0.bin", gpt2_shard(ids)},
       {"set/val_0.bin", gpt2_shard(ids)}},
      {{"main.yaml", "data: {train: '*.bin'}"}, {"a.bin", llama3_shard(ids)}, {"b.bin", llama3_shard({})}},
      {{"main.yaml", "data: {train: a.bin, headerless: uint16}"}, {"a.bin", gpt2_shard(ids).substr(1024)}},
      {{"main.yaml", "data: {train: {a: {files: a.txt, weight: 3}, b: {files: b.txt, weight: 1}}}"},
       {"a.txt", "\xef\xbb\xbf"s + kSentence},
       {"b.txt", kSentence}},
  };
}

std::vector<Files> text_seeds() {
  const std::string lines = R"({"id": [1, {}], "text": "a\n\u00e9 \ud83d\ude00"})"
                            "\n\n"
                            R"({"text": ""})";
  // Both hold {"text":"ab ab ab ab ab"}.
  const std::string gzip =
      "\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\xab\x56\x2a\x49\xad\x28\x51\xb2\x52\x4a\x4c\x52\x40\x42\x4a\xb5\x5c\x00"
      "\x28\x0b\x64\x23\x1a\x00\x00\x00"s;
  const std::string zstd =
      "\x28\xb5\x2f\xfd\x20\x1a\xad\x00\x00\x78\x7b\x22\x74\x65\x78\x74\x22\x3a\x22\x61\x62\x20\x22\x7d\x0a\x01\x00\x1a"
      "\x2e\x09"s;
  return {{{"a.txt", kSentence}},
          {{"a.jsonl", lines}},
          {{"part.00001", utf16(lines)}},
          {{"a.txt", "\xff\xfe\0\0a\0\0\0"s}},
          {{"a.jsonl.gz", gzip + gzip}},
          {{"a.zst", zstd + zstd}},
          {{"a.json.xz", as_xz(R"([{"text": "\ud83d", "a": NaN}, null])")}},
          {{"a.bz2", as_bzip2(lines) + as_bzip2("")}},
          {{"a.tar", as_tar({{"in/"}, {"in/a.jsonl.gz", gzip}, {"link", "", "in"}})}},
          {{"a.zip", as_zip({{"a.txt", kSentence}, {".b", "b"}})}}};
}

std::vector<Files> json_seeds() {
  return {{{"a.json", R"([{"a": "]\"\\", "b": [1.5e3, {"c": null}]}, "\ud83d\ude00", [], -7, true])"}},
          {{"a.json", "{\"a\": [NaN, -Infinity, 1e999]}\n\xef\xbb\xbf{\"\\udc00\": \"\\ud800\\ud800\"}[1]"}}};
}

std::vector<Files> tokenizer_seeds() {
  std::vector<Files> seeds = {{{"table.bin", tokenizer_file({"a", " the", "<end>"}, 2)}}};
  for (const fs::path& path : files_in(source_dir() / "tests/data_files/tokenizers")) {
    if (path.stem() != "cases" && path.stem() != "patterns")
      seeds.push_back({{"tokenizer.json", contents(path)}, {"text", kSentence}});
  }
  // In the recorded ones, nearly all mutations fall on the vocabulary.
  constexpr const char* kSmall = R"({"added_tokens": [{"id": 5, "content": "<s>", "special": true, "lstrip": true},
{"id": 6, "content": "b a", "normalized": true, "rstrip": true}],
"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
{"type": "Split", "pattern": {"Regex": "\\s+(?!\\S)|[ab]+"}, "behavior": "Isolated"}, {"type": "ByteLevel"}]},
"post_processor": {"type": "TemplateProcessing", "special_tokens": {"s": {"ids": [5]}},
"single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {}}]}, "decoder": {"type": "ByteLevel"},
"model": {"type": "BPE", "unk_token": "?", "ignore_merges": true, "vocab": {"a": 0, "b": 1, "ab": 2, "aab": 3, "?": 4},
"merges": ["a b", ["a", "ab"]]}})";
  for (const auto& [name, config] : Files{{"tokenizer_config.json", R"({"eos_token": {"content": "ab"}})"},
                                          {"config.json", R"({"eos_token_id": [5]})"}}) {
    seeds.push_back({{"tokenizer.json", kSmall}, {name, config}, {"text", "aab <s> b a 12 abab\xff"}});
  }
  constexpr const char* kCharacters = R"({"added_tokens": [{"id": 6, "content": "<s>", "normalized": true}],
"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Prepend", "prepend": "_"},
{"type": "Replace", "pattern": {"String": "-"}, "content": "b"}]},
"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Metaspace", "replacement": "_", "split": false,
"prepend_scheme": "first"}, {"type": "Punctuation", "behavior": "MergedWithNext"}]},
"post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 6], "sep": ["<s>", 6]},
"decoder": {"type": "Metaspace", "replacement": "_"}, "model": {"unk_token": "?", "fuse_unk": true,
"byte_fallback": true, "vocab": {"a": 0, "b": 1, "_": 2, "_a": 3, "?": 4, "<0x0A>": 5}, "merges": ["_ a"]}})";
  seeds.push_back({{"tokenizer.json", kCharacters}, {"text", "a-b <s> a\n12\xff\xc2\xbd b a"}});
  return seeds;
}

std::vector<Files> safetensors_seeds() {
  const std::string header = R"({"__metadata__": {"format": "pt"},
"a": {"dtype": "F16", "shape": [2, 1], "data_offsets": [0, 4]},
"b": {"dtype": "BF16", "shape": [], "data_offsets": [4, 6]},
"c": {"dtype": "I64", "shape": [0, 3], "data_offsets": [6, 6]}})";
  std::vector<Files> seeds = {
      {{"model.safetensors", header}},
      {{"model.safetensors", little_endian(header.size(), 4) + little_endian(0, 4) + header + "\1\x7c\xff\x03\1\2"}}};
  for (const char* optimizer : {"sgd", "muon", "adam_mini", "soap", "kron", "galore"}) {
    seeds.push_back({{"case.safetensors", R"({"__metadata__": {"steps": "1", "tolerance": "1e-4",
"params": "[{name: w, role: query, heads: 2, batch_dims: 1}]", "optimizer": "{lr: 0.1, name: )"s +
                                              optimizer + R"(}"},
"init/w": {"dtype": "F32", "shape": [1, 4, 2], "data_offsets": [0, 32]},
"grad/1/w": {"dtype": "F32", "shape": [1, 4, 2], "data_offsets": [32, 64]},
"param/1/w": {"dtype": "F32", "shape": [1, 4, 2], "data_offsets": [64, 96]}})"}});
  }
  return seeds;
}

std::vector<Files> checkpoint_seeds() {
  const fs::path folder = source_dir() / "tests/data_files/checkpoint_v1/step_00000002";
  std::string manifest = contents(folder / "manifest.json");
  std::erase(manifest, ' ');
  Files files = {{"manifest.xxh3", ""}};
  for (const std::string name : {"config.yaml", "weights-00000.safetensors", "state-00000.safetensors"}) {
    files[name] = name.ends_with(".yaml") ? contents(folder / name) : header_of(folder / name);
    const size_t digest = manifest.find('{', manifest.find('"' + name + "\":"));
    manifest.replace(digest, manifest.find('}', digest) + 1 - digest, '@' + name + '@');
  }
  files["manifest.json"] = manifest;
  return {files};
}

std::vector<Files> hugging_face_seeds() {
  std::vector<Files> seeds;
  for (const fs::path& folder : files_in(source_dir() / "tests/hugging_face/fixtures")) {
    Files& files = seeds.emplace_back();
    for (const fs::path& path : files_in(folder)) {
      if (path.extension() == ".json") files[path.filename()] = contents(path);
      if (path.extension() == ".safetensors" && path.stem() != "expected") files[path.filename()] = header_of(path);
    }
  }
  return seeds;
}

std::vector<Files> metrics_seeds() {
  Files run = {{"log.txt", "$ lathe train\nerror: no room\n"},
               {"starts.jsonl", R"({"time":"2025-01-02T03:04:05Z","from_step":0,"lathe_version":"0.1.0","commit":"a",)"
                                R"("world_size":1,"working_directory":"w","data":{"train":{"checksum":"1"}}})"
                                "\n"}};
  add_run(run, "", "muon", 0.02, 4, 3);
  Files stopped = run;
  stopped["status"] = "diverged\n";
  stopped["metrics.jsonl"] = R"({"step":1,"tokens":9,"loss":5.5,"peak_memory_bytes":1000,"expert_load":[[1,2]]})"
                             "\n"
                             R"({"step":2,"tokens":18,"loss":null,"skipped":true})"
                             "\n"
                             R"({"step":3,"tok)";
  Files several;
  add_run(several, "a/", "adamw", 0.01, 4, 3);
  add_run(several, "b/", "adamw", 0.02, 4, 2.5);
  several["a/starts.jsonl"] = several["b/starts.jsonl"] = run["starts.jsonl"];
  return {run, stopped, several, swept()};
}

}  // namespace lathe::fuzz
