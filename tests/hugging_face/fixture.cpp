#include "tests/hugging_face/fixture.h"

#include "runtime/device.h"
#include "tests/data/shard_files.h"
#include "tests/support/paths.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBatch = 2;
constexpr int64_t kSeqLen = 12;
constexpr const char* kRecordedTraining = R"(out: run
device: cpu
model: {init_from: source}
data: {train: tokens.bin, shuffle: false}
train: {steps: 10, seq_len: 12, batch_size: 2, grad_clip: 1}
schedule: {name: constant, warmup_steps: 0}
optimizer: {name: adamw, lr: 3e-3, beta1: 0.9, beta2: 0.95, eps: 1e-6, weight_decay: 0.1}
)";

Device& cpu() { return open_device(DeviceKind::cpu); }

Tensor expected(const std::string& name, const std::string& key) {
  return SafetensorsFile(fixture(name) / "expected.safetensors").read(key, cpu());
}

ModelConfig with_pooled_balancing(ModelConfig config) {
  if (config.moe) config.moe->aux_scope = AuxScope::micro_batch;
  return config;
}

}  // namespace

fs::path fixture(const std::string& name) { return source_dir() / "tests/hugging_face/fixtures" / name; }

std::vector<float> recorded(const std::string& name, const std::string& key) { return expected(name, key).to_floats(); }

std::map<std::string, std::vector<float>> tensors_in(const fs::path& folder) {
  std::map<std::string, std::vector<float>> tensors;
  const HfWeightFiles files(folder);
  for (const auto& [name, stored] : files.tensors()) {
    std::vector<float> values(stored.entry->shape.numel());
    stored.file->read_floats(*stored.entry, 0, values);
    tensors[name + to_string(stored.entry->shape)] = values;
  }
  return tensors;
}

ImportedModel::ImportedModel(const fs::path& folder)
    : config(read_hf_config(folder)), model(with_pooled_balancing(config.model), weights) {
  const HfWeights stored(folder, config, weights.registry());
  weights.allocate(cpu());
  stored.fill_shards(weights);
}

void expect_any_range_reads_alike(const fs::path& folder) {
  const ImportedModel imported(folder);
  const HfWeights stored(folder, imported.config, imported.weights.registry());
  constexpr int64_t kPiece = 37;
  for (const Shard& shard : imported.weights.store().shards()) {
    std::vector<float> pieces(shard.size());
    for (int64_t first = 0; first < shard.size(); first += kPiece) {
      stored.read(shard.param, first, std::span(pieces).subspan(first, std::min(kPiece, shard.size() - first)));
    }
    EXPECT_TRUE(same_bits(pieces, shard.value().to_floats()));
  }
}

Tensor first_batch(const std::string& name, int shift) {
  return expected(name, "tokens").sliced(0, shift, shift + kBatch * kSeqLen).reshaped({kBatch, kSeqLen});
}

void HfWorkspace::use_fixture(const std::string& name) {
  fs::remove_all(dir / "source");
  fs::copy(fixture(name), dir / "source");
  const std::vector<int32_t> tokens = expected(name, "tokens").to_ints();
  dir.write("tokens.bin", gpt2_shard({tokens.begin(), tokens.end()}));
  dir.write("tiny.yaml", kRecordedTraining);
}

// Of two equal keys the later one counts, here as in Python.
void HfWorkspace::change_config(const std::string& entries) const {
  const std::string text = read("source/config.json");
  dir.write("source/config.json", text.substr(0, text.rfind('}')) + "," + entries + "}");
}

}  // namespace lathe
