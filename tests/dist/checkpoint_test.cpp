#include "dist/checkpoint/checkpoint.h"

#include <gtest/gtest.h>

#include <fstream>

#include "dist/checkpoint_store.h"
#include "runtime/base/log.h"
#include "runtime/device.h"
#include "runtime/tensor_math.h"
#include "tests/support/compare.h"
#include "tests/support/temp_dir.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Steps = std::vector<int64_t>;

struct Layout {
  std::string optimizer = "{name: adamw}";
  Precision precision{};
  bool fused = true;
  int64_t columns = 64;
  std::string vector_name = "gain";
};

// Two matrices and a vector, with an optimizer.
class Trainee {
 public:
  explicit Trainee(const Layout& layout = {}) {
    const ParamInfo up{.name = "up", .shape = {3, layout.columns}, .init = {0, 1}};
    const ParamInfo gate{.name = "gate", .shape = {2, layout.columns}, .init = {0, 1}};
    const ParamBlock block = weights.add_block("block");
    if (layout.fused) {
      params_ = {block.add_fused({up, gate})};
    } else {
      params_ = {block.add(gate), block.add(up, 8)};
    }
    params_.push_back(block.add({.name = layout.vector_name, .shape = {5}, .role = Role::norm, .init = {1, 1}}));
    weights.allocate(open_device(DeviceKind::reference), layout.precision);
    optimizer.emplace(parse_optimizer_config(layout.optimizer), weights, 1);
  }

  // The gradient is the weights, so every element of state gets its own value.
  Trainee& train() {
    weights.initialize(7);
    for (int step = 0; step < 2; ++step) {
      for (const Param& param : params_) copy_into(param.gradient().tensor, param.value());
      optimizer->step();
    }
    return *this;
  }

  void restore(const Checkpoint& checkpoint) {
    checkpoint.restore(weights);
    checkpoint.restore(*optimizer, weights.registry());
  }

  // Weights and floating-point state, by name.
  std::map<std::string, std::vector<float>> values() const {
    std::map<std::string, std::vector<float>> all;
    for (const Shard& shard : weights.store().shards()) {
      all[weights.registry().params()[shard.param].name] = shard.value().to_floats();
    }
    for (const StateTensor& state : optimizer->state()) all[state.param + "/" + state.slot] = state.tensor.to_floats();
    return all;
  }

  Weights weights;
  std::optional<Optimizer> optimizer;

 private:
  std::vector<Param> params_;
};

class Checkpoints : public testing::Test {
 protected:
  void SetUp() override {
    outer_handler_ = set_warning_handler([this](const std::string& message) { warnings += message + "\n"; });
    trained.train();
  }
  void TearDown() override { set_warning_handler(outer_handler_); }

  fs::path save(int64_t step, int64_t keep_last = 10) {
    store.save({{step, 10 * step, 100 * step, 1}, "seed: 1\n", {{"data.train", "abc"}}}, trained.weights,
               *trained.optimizer, keep_last);
    return store.path_of(step);
  }

  std::string refusal(const Layout& layout) {
    return input_error_of([&] { Trainee(layout).restore(*store.open_latest()); });
  }

  static void replace_in(const fs::path& path, const std::string& from, const std::string& to) {
    std::string text = read_file(path, 1 << 20);
    write_file_atomically(path, text.replace(text.find(from), from.size(), to));
  }

  TempDir dir;
  CheckpointStore store{dir / "checkpoints"};
  Trainee trained;
  std::string warnings;

 private:
  WarningHandler outer_handler_;
};

TEST_F(Checkpoints, AnotherLayoutReadsTheSameParametersAndState) {
  const Checkpoint checkpoint(save(3));
  Trainee unfused({.fused = false});
  unfused.restore(checkpoint);
  EXPECT_EQ(unfused.values(), trained.values());
  EXPECT_EQ(unfused.optimizer->steps_taken(), 2);
  EXPECT_EQ(checkpoint.run().position, (RunPosition{3, 30, 300, 1}));
  EXPECT_EQ(checkpoint.run().config_yaml, "seed: 1\n");
  EXPECT_EQ(checkpoint.run().data_checksums.at("data.train"), "abc");
  EXPECT_EQ(warnings, "");
}

TEST_F(Checkpoints, WeightsAreOrdinarySafetensorsUnderTheirLogicalNames) {
  const SafetensorsFile file(save(1) / "weights-00000.safetensors");
  EXPECT_EQ(file.entry("gate").shape, (Shape{2, 64}));
  EXPECT_EQ(file.read("gate", open_device(DeviceKind::reference)).to_floats(), trained.values()["gate"]);
}

TEST_F(Checkpoints, ATensorIsAssembledFromPiecesInSeveralFiles) {
  const fs::path folder = save(1);
  Device& device = open_device(DeviceKind::reference);
  Manifest manifest = read_manifest(folder);
  manifest.files["a.safetensors"] =
      write_safetensors(folder / "a.safetensors", {{"x", Tensor::from_floats(device, {2}, std::vector{1.f, 2.f})}});
  manifest.files["b.safetensors"] = write_safetensors(
      folder / "b.safetensors", {{"y", Tensor::from_floats(device, {3}, std::vector{3.f, 4.f, 5.f})}});
  manifest.params["gain"].weights.pieces = {{"a.safetensors", "x", 0, 2}, {"b.safetensors", "y", 2, 3}};
  write_manifest(folder, manifest);

  Trainee reader;
  reader.restore(Checkpoint(folder));
  EXPECT_EQ(reader.values()["gain"], (std::vector<float>{1, 2, 3, 4, 5}));
}

TEST_F(Checkpoints, AnInconsistentManifestIsRefusedEvenWithTheRightChecksum) {
  const fs::path folder = save(1);
  const Manifest sound = read_manifest(folder);
  const auto refusal_after = [&](const std::function<void(Manifest&)>& change) {
    Manifest manifest = sound;
    change(manifest);
    write_manifest(folder, manifest);
    return input_error_of([&] { const Checkpoint checkpoint(folder); });
  };
  const auto piece = [](Manifest& manifest) -> StoredPiece& { return manifest.params["gain"].weights.pieces[0]; };
  for (const char* outside : {"../elsewhere.safetensors", "/absolute.safetensors", ".."}) {
    EXPECT_TRUE(mentions(refusal_after([&](Manifest& m) { m.files[outside] = {}; }), {outside, "in this folder"}));
    EXPECT_TRUE(mentions(refusal_after([&](Manifest& m) { piece(m).file = outside; }), {"unlisted"}));
  }
  EXPECT_TRUE(mentions(refusal_after([&](Manifest& m) { piece(m).count = 4; }), {"do not cover"}));
  EXPECT_TRUE(mentions(refusal_after([&](Manifest& m) { piece(m).first = 1; }), {"do not fit"}));
  EXPECT_TRUE(mentions(refusal_after([&](Manifest& m) { piece(m).key = "up"; }), {"not what the manifest describes"}));
}

TEST_F(Checkpoints, Fp32AndBf16AreConvertedOpenly) {
  Trainee in_bf16({.optimizer = "{name: adamw, state_dtype: bf16}", .precision = {DType::bf16, false}});
  in_bf16.restore(Checkpoint(save(1)));
  for (auto [name, expected] : trained.values()) {
    for (float& x : expected) x = to_float(to_bf16(x));
    EXPECT_EQ(in_bf16.values()[name], expected) << name;
  }
  EXPECT_TRUE(mentions(warnings, {"weights from fp32 to bf16", "state m from fp32 to bf16"}));
}

TEST_F(Checkpoints, AnotherModelOrOptimizerIsRefusedByName) {
  save(1);
  EXPECT_TRUE(mentions(refusal({.columns = 32}), {"up", "[3, 64]", "[3, 32]"}));
  EXPECT_TRUE(mentions(refusal({.vector_name = "scale"}), {"no parameter scale"}));
  EXPECT_TRUE(mentions(refusal({.optimizer = "{name: muon}"}), {"adamw", "muon", "cannot be converted"}));
  EXPECT_TRUE(mentions(refusal({.optimizer = "{name: adamw, state_dtype: int8}"}), {"fp32", "int8"}));
}

TEST_F(Checkpoints, OnlyTheNewestAreKept) {
  for (const int64_t step : {1, 2, 99'999'999, 100'000'000}) save(step, 2);
  EXPECT_EQ(store.steps(), (Steps{99'999'999, 100'000'000}));
  EXPECT_EQ(std::distance(fs::directory_iterator(dir / "checkpoints"), {}), 2);
}

TEST_F(Checkpoints, AFailedSavePrunesNothing) {
  save(1);
  fs::create_directories(dir / "checkpoints/step_00000002.partial/state-00000.safetensors");  // cannot be written
  EXPECT_ANY_THROW(save(2, 1));
  EXPECT_EQ(store.open_latest()->run().position.step, 1);
  EXPECT_FALSE(fs::exists(dir / "checkpoints/step_00000002.partial"));
}

TEST_F(Checkpoints, DamageToAnyFileFallsBackToTheLastGoodOne) {
  save(1);
  const fs::path newest = save(2);
  const std::vector<fs::path> files(fs::directory_iterator(newest), {});
  ASSERT_EQ(files.size(), 5);
  for (const fs::path& file : files) {
    const std::string content = read_file(file, 1 << 20);
    std::string flipped = content;
    flipped[content.size() - 3] ^= 1;
    for (const std::optional<std::string>& damaged : {std::optional(flipped), {content.substr(0, 5)}, {}}) {
      fs::remove(file);
      if (damaged) write_file_atomically(file, *damaged);
      warnings.clear();
      EXPECT_EQ(store.open_latest()->run().position.step, 1) << file;
      EXPECT_TRUE(mentions(warnings, {"damaged", "step_00000002"}));
    }
    write_file_atomically(file, content);
  }
  EXPECT_EQ(store.open_latest()->run().position.step, 2);
}

// The flip also turns the version from 1 into 3.
TEST_F(Checkpoints, EveryByteOfEveryFileIsGuarded) {
  const fs::path folder = save(1);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string content = read_file(entry.path(), 1 << 20);
    std::fstream file(entry.path(), std::ios::in | std::ios::out | std::ios::binary);
    const int64_t stride = entry.path().extension() == ".safetensors" ? 13 : 1;
    for (int64_t at = 0; at < std::ssize(content); at += stride) {
      file.seekp(at).put(static_cast<char>(content[at] ^ 2)).flush();
      ASSERT_TRUE(mentions(input_error_of([&] { store.open_latest(); }), {"is damaged"})) << entry << ", byte " << at;
      file.seekp(at).put(content[at]).flush();
    }
  }
  EXPECT_TRUE(store.open_latest());
}

TEST_F(Checkpoints, IfAllAreDamagedThatIsAnErrorAndNotAFreshStart) {
  EXPECT_FALSE(store.open_latest());
  replace_in(save(1) / "manifest.json", "\"samples\": 10", "\"samples\": 11");
  EXPECT_TRUE(mentions(refusal({}), {"every checkpoint", "--restart"}));
}

TEST_F(Checkpoints, ANewerFormatIsRefusedAndNotSkipped) {
  save(1);
  const fs::path newer = save(2);
  replace_in(newer / "manifest.json", "\"version\": 1", "\"version\": 2");
  write_file_atomically(newer / "manifest.xxh3", digest_file(newer / "manifest.json").checksum + "\n");
  EXPECT_TRUE(mentions(refusal({}), {"step_00000002", "format version 2", "newer lathe"}));
  fs::remove(newer / "manifest.xxh3");
  EXPECT_TRUE(mentions(refusal({}), {"step_00000002", "format version 2", "newer lathe"}));
}

TEST_F(Checkpoints, AnOpenCheckpointSurvivesPruning) {
  const Checkpoint checkpoint(save(1));
  save(2, 1);
  Trainee reader;
  reader.restore(checkpoint);
  EXPECT_EQ(reader.values(), trained.values());
}

TEST_F(Checkpoints, RewindingSetsLaterOnesAsideAndClearingSparesOtherFiles) {
  save(1);
  save(2);
  dir.write("checkpoints/step_00000003.partial/weights-00000.safetensors", "half");
  dir.write("checkpoints/step_00000001.best/notes.txt", "mine");
  store.rewind_to(1);
  EXPECT_EQ(store.steps(), Steps{1});
  EXPECT_TRUE(fs::exists(dir / "checkpoints/step_00000002.damaged/manifest.json"));
  EXPECT_FALSE(fs::exists(dir / "checkpoints/step_00000003.partial"));
  store.clear();
  EXPECT_EQ(std::vector<fs::path>(fs::directory_iterator(dir / "checkpoints"), {}),
            std::vector{dir / "checkpoints/step_00000001.best"});
}

}  // namespace
}  // namespace lathe
