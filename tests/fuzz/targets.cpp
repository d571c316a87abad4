#include "tests/fuzz/targets.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "apps/report/report.h"
#include "apps/sweep/outcome.h"
#include "apps/sweep/trunks.h"
#include "apps/terminal.h"
#include "apps/train/log/event_file.h"
#include "apps/train/log/step_log.h"
#include "apps/train/start/resume.h"
#include "data/fetch/headers.h"
#include "data/fetch/listing.h"
#include "data/shards/manifest.h"
#include "data/text/encode.h"
#include "data/text/inputs.h"
#include "data/text/json_scanner.h"
#include "dist/replay.h"
#include "model/hugging_face/import.h"
#include "model/transformer.h"
#include "optim/groups.h"
#include "runtime/base/encoding.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"
#include "runtime/io/json.h"
#include "tests/fuzz/seeds.h"

namespace lathe::fuzz {
namespace {

std::string content_of(const Files& files, const std::string& name) {
  return files.contains(name) ? files.at(name) : "";
}

std::vector<std::string> overrides_in(const Files& files) {
  std::vector<std::string> overrides;
  std::istringstream lines(content_of(files, "overrides"));
  for (std::string line; std::getline(lines, line);) overrides.emplace_back(line, 0, line.find('\0'));
  return overrides;
}

template <class Test>
bool any_text(const ConfigNode& node, const Test& test) {
  return test(node.key) || test(node.text) ||
         std::ranges::any_of(node.children, [&](const ConfigNode& child) { return any_text(child, test); });
}

// A configuration may name any path, by design. A mutated one must not send us through the whole machine.
void require_local_paths(const Files& files) {
  const auto check = [](const ConfigNode& tree) {
    const auto has_path = [](const std::string& text) { return text.find_first_of("/~") != std::string::npos; };
    const ConfigNode* base = tree.find("extends");
    if (any_text(tree, has_path) || (base != nullptr && !base->text.ends_with(".yaml"))) {
      reject("a configuration may lead out of the sandbox");
    }
  };
  for (const auto& [name, content] : files) {
    if (name.ends_with(".yaml")) check(parse_yaml(content, name));
  }
  for (const std::string& assignment : overrides_in(files)) check(parse_override(assignment));
}

bool is_same(const ConfigNode& a, const ConfigNode& b) {
  return a.kind == b.kind && a.key == b.key && a.text == b.text && std::ranges::equal(a.children, b.children, is_same);
}

// For what lathe has written itself, and so must not refuse.
template <class Read>
auto read_back(const std::string& text, const Read& read) {
  try {
    return read(parse_yaml(text, "written"));
  } catch (const InputError& error) {
    throw std::logic_error(fmt::format("{} in\n{}", error.what(), text));
  }
}

void require_round_trip(const ConfigNode& tree) {
  if (any_text(tree, [](const std::string& text) { return valid_utf8_prefix(text) < text.size(); })) return;
  for (const bool one_line : {false, true}) {
    const std::string text = to_yaml(tree, one_line);
    const bool survives = read_back(text, [&](const ConfigNode& copy) { return is_same(copy, tree); });
    LATHE_REQUIRE(survives, "this reads back as another tree:\n{}", text);
  }
}

// As `lathe plan` does.
void read_config(const Files& files) {
  require_round_trip(parse_yaml(content_of(files, "main.yaml"), "main.yaml"));
  require_local_paths(files);
  const RunConfig config = load_run_config("main.yaml", overrides_in(files));
  read_back(to_yaml(config.resolved), reread_run_config);
  if (config.model.layers > 64) return;  // more of the same, only slower
  Weights weights;
  const Transformer model(config.model, weights);
  rank_costs(weights.registry(), plan_shards(weights.registry(), config.optimizer, config.dist, 4), {});
}

void read_sweep(const Files& files) {
  require_local_paths(files);
  const SweepConfig config = load_sweep_config("main.yaml", overrides_in(files));
  Planner planner(config, false);
  planner.take_over_record(true);
  planner.plan();
  Trunks(config, planner).tokens_to_train(planner.forecast());
}

void read_shards(const Files& files) {
  require_local_paths(files);
  RunConfig config = load_run_config("main.yaml", {"train.seq_len=4"});
  const RunData data = open_run_data(config);
  for (const int32_t id : read_batch(*data.training.source, data.training.order, 0, 16).inputs) {
    LATHE_REQUIRE(id >= 0 && id < config.model.vocab_size, "the id {} is outside the vocabulary", id);
  }
  if (const std::optional<DataManifest> manifest = read_data_manifest("set")) {
    for (const ShardRecord& shard : manifest->train) check_shard(manifest->folder / shard.file, shard, false);
  }
}

void read_text(const Files& /*files*/) {
  const std::vector<TextInput> inputs = find_text_inputs({"."});
  Unpacker files(inputs, {});
  int chunks = 0;
  while (const std::shared_ptr<ByteStream> file = files.next()) {
    while (!file->next_chunk().empty()) {
      if (++chunks == 32) reject("it unpacks to too much for a quick run");
    }
  }
  std::string text;
  encode_documents(inputs, {}, *load_tokenizer(kByteTokenizer),
                   [&](const EncodedText& encoded) { text.append(encoded.ids.begin(), encoded.ids.end()); });
  LATHE_REQUIRE(valid_utf8_prefix(text) == text.size(), "the documents are not UTF-8");
}

nlohmann::json scan_json(std::string_view rest, size_t chunk_bytes) {
  JsonScanner scanner("a.json", "", [&](std::string& text) {
    const std::string_view chunk = rest.substr(0, chunk_bytes);
    rest.remove_prefix(chunk.size());
    text += chunk;
    return !chunk.empty();
  });
  nlohmann::json records = nlohmann::json::array();
  while (const std::optional<Row> row = scanner.next()) records.push_back(parse_json(row->content.value_or("")));
  return records;
}

// The scanner must cut a valid array as the library's parser does, and anything alike wherever the chunks end.
void read_json(const Files& files) {
  const std::string text = content_of(files, "a.json");
  const nlohmann::json whole = nlohmann::json::parse(text, nullptr, false);
  const bool is_valid = whole.is_array() && text.find('\0') == std::string::npos;
  nlohmann::json records;
  try {
    records = scan_json(text, 1);
  } catch (const InputError& error) {
    LATHE_REQUIRE(!is_valid || std::string_view(error.what()).starts_with("nested"), "a valid array is refused");
    throw;
  }
  LATHE_REQUIRE(!is_valid || records == whole, "the records are not the array's elements");
  LATHE_REQUIRE(records == scan_json(text, text.size()), "the records depend on the chunks");
}

void read_tokenizer(const Files& files) {
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(files.contains("table.bin") ? "table.bin" : ".");
  vocabulary_of(*tokenizer, 1000);
  if (!tokenizer->can_encode()) return;
  const std::string text = content_of(files, "text");
  std::vector<int32_t> ids = tokenizer->encode(text);
  const size_t cut = tokenizer->safe_cut(text);
  std::vector<int32_t> whole, in_parts;
  tokenizer->encode_document(text, whole);
  tokenizer->encode_document(text.substr(0, cut > 0 ? cut : text.size()), in_parts);
  if (cut > 0) tokenizer->encode_rest(text.substr(cut), in_parts);
  LATHE_REQUIRE(in_parts == whole, "a cut at {} changes the ids", cut);
  ids.insert(ids.end(), whole.begin(), whole.end());
  ids.insert(ids.end(), {tokenizer->document_start(), tokenizer->stop_token()});
  for (const int32_t id : ids) {
    LATHE_REQUIRE(id >= 0 && id < tokenizer->vocab_size(), "the id {} is outside the vocabulary", id);
  }
  const TempDir copy;
  save_tokenizer(*tokenizer, copy.path());
}

void read_safetensors(const Files& files) {
  const std::string name = files.contains("case.safetensors") ? "case.safetensors" : "model.safetensors";
  const SafetensorsReader reader(name);
  for (const auto& [key, entry] : reader.entries()) {
    std::vector<float> values(entry.shape.numel());
    if (entry.widens_to_float()) reader.read_floats(entry, 0, values);
  }
  if (!files.contains("case.safetensors")) return;
  const ReplayCase replay(name);
  Section keys(replay.optimizer(), "optimizer");
  replay.run(read_optimizer_config(keys), open_device(DeviceKind::cpu));
}

void read_checkpoint(const Files& files) {
  require_local_paths(files);
  const Checkpoint checkpoint(".");
  const RunConfig config = stored_run_config(checkpoint);
  Weights weights;
  const Transformer model(config.model, weights);
  // The trainer refuses at this point what does not fit its machine.
  if (weights.registry().parameter_count() > 20'000 || state_bytes(config.optimizer, weights.registry()) > 1 << 20)
    return;
  weights.allocate(open_device(DeviceKind::cpu), {});
  Optimizer optimizer(config.optimizer, weights, config.seed);
  checkpoint.restore(weights);
  checkpoint.restore(optimizer, weights.registry());
}

void read_hugging_face(const Files& /*files*/) {
  const HfConfig config = read_hf_config(".");
  Weights weights;
  const Transformer model(config.model, weights);
  const HfWeights stored(".", config, weights.registry());
  for (int param = 0; param < std::ssize(weights.registry().params()); ++param) {
    std::vector<float> values(weights.registry().params()[param].numel());
    stored.read(param, 0, values);
  }
}

void require_log_to_resume() {
  constexpr int64_t kStep = 2;
  const StepLog::Tail found = StepLog::find_tail("metrics.jsonl", kStep);
  std::filesystem::copy("metrics.jsonl", "resumed.jsonl", std::filesystem::copy_options::overwrite_existing);
  const StepLog log("resumed.jsonl", kStep);
  LATHE_REQUIRE(log.tail().step == found.step, "the log was at step {}, and resumes from {}", found.step,
                log.tail().step);
}

// A run's or a sweep's folder, as `report`, a sweep and a resumed run read it.
void read_metrics(const Files& files) {
  require_local_paths(files);
  TrialRecord trial;
  if (!read_result(".", trial)) cause_of_failure(".", {});
  RunFolder(".").working_directory();
  const EventFile events("./metrics.jsonl");
  if (files.contains("metrics.jsonl")) require_log_to_resume();
  write_report({"."}, "report");
}

// What a server answers `data fetch`. The patterns are the lines of `overrides`.
void read_hub(const Files& files) {
  HttpResponse response;
  response.status = 429;
  response.headers = files;
  const int64_t wait = requested_wait(response, 0).value_or(0);
  LATHE_REQUIRE(wait >= 0 && wait <= 600, "it would wait {} s", wait);
  next_link(response.header("link"));
  const std::string folder = folder_of_patterns(overrides_in(files));
  for (const HubFile& file : choose_files(parse_listing(content_of(files, "page.json")), overrides_in(files))) {
    const std::string path = (std::filesystem::path("/out") / file.path).lexically_normal();
    LATHE_REQUIRE(path.starts_with("/out/" + folder), "{} is outside the folder", file.path);
  }
}

constexpr std::array kTargets = {
    Target{"config", read_config, config_seeds},
    Target{"sweep", read_sweep, sweep_seeds},
    Target{"shards", read_shards, shard_seeds},
    Target{"text", read_text, text_seeds},
    Target{"json", read_json, json_seeds},
    Target{"tokenizer", read_tokenizer, tokenizer_seeds},
    Target{"safetensors", read_safetensors, safetensors_seeds},
    Target{"checkpoint", read_checkpoint, checkpoint_seeds},
    Target{"hugging_face", read_hugging_face, hugging_face_seeds},
    Target{"metrics", read_metrics, metrics_seeds},
    Target{"hub", read_hub, hub_seeds},
};

}  // namespace

std::span<const Target> targets() { return kTargets; }

std::optional<std::string> refusal_of(const Target& target, std::string_view input) {
  mute_standard_output();
  const ScopedWarningHandler silence([](const std::string& /*message*/) {});
  const Files files = unpack(input);
  const Sandbox sandbox(files);
  std::optional<std::string> refusal;
  try {
    target.read(files);
  } catch (const InputError& error) {
    refusal = error.what();
  }
  LATHE_REQUIRE(!sandbox.has_leaked(), "something was written outside the folder");
  return refusal;
}

}  // namespace lathe::fuzz
