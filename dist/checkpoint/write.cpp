// Writing a checkpoint. No tensor moves between ranks: each writes the shards that it holds.
#include <map>
#include <string>
#include <system_error>
#include <vector>

#include "dist/checkpoint/checkpoint.h"
#include "dist/comm/agree.h"
#include "optim/groups.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// One rank's file of weights or of state.
class RankFile {
 public:
  RankFile(const char* kind, int rank) : name_(fmt::format("{}-{:05}.safetensors", kind, rank)) {}

  // A whole tensor keeps its name and shape. A shard is stored flat, as NAME@FIRST.
  void add(StoredTensor& stored, const std::string& name, const Shape& whole_shape, int64_t first,
           const Tensor& shard) {
    const bool is_whole = shard.numel() == whole_shape.numel();
    tensors_.push_back({is_whole ? name : fmt::format("{}@{}", name, first),
                        shard.reshaped(is_whole ? whole_shape : Shape{shard.numel()})});
    stored.dtype = shard.dtype();
    stored.shape = whole_shape;
    stored.pieces.push_back({name_, tensors_.back().name, first, shard.numel()});
  }

  void write(const fs::path& folder, Manifest& manifest) const {
    manifest.files[name_] = write_safetensors(folder / name_, tensors_);
  }

 private:
  std::string name_;
  std::vector<NamedTensor> tensors_;
};

// Writes this rank's files, and lists them and their pieces in `part`.
void write_shards(const fs::path& folder, const Weights& weights, const Optimizer& optimizer,
                  const DataParallel* parallel, Manifest& part) {
  const int rank = parallel != nullptr ? parallel->world().rank() : 0;
  const std::vector<ParamSettings> routes = param_settings(optimizer.config(), weights.registry());
  RankFile weights_file("weights", rank);
  for (const Shard& shard : weights.store().shards()) {
    if (parallel != nullptr && !parallel->saves(shard.param)) continue;
    const ParamInfo& param = weights.registry().params()[shard.param];
    StoredParam& stored = part.params[param.name];
    stored.rule = routes[shard.param].rule != nullptr ? routes[shard.param].rule->name : "";
    weights_file.add(stored.weights, param.name, param.shape, shard.first, shard.value());
  }
  // All ranks have the same layer state. It is stored like a frozen parameter.
  for (const auto& [name, tensor] : weights.layer_state()) {
    if (rank == 0) weights_file.add(part.params[name].weights, name, tensor.shape(), 0, tensor);
  }

  RankFile state_file("state", rank);
  for (const StateTensor& state : optimizer.state()) {
    const auto saved = part.params.find(state.param);
    if (saved == part.params.end() || state.is_copy) continue;
    state_file.add(saved->second.state[state.slot], state.param + "/" + state.slot, state.whole_shape, state.first,
                   state.tensor);
  }
  if (part.params.empty()) return;
  weights_file.write(folder, part);
  state_file.write(folder, part);
}

}  // namespace

void write_checkpoint(const fs::path& folder, const RunRecord& run, const Weights& weights, const Optimizer& optimizer,
                      const DataParallel* parallel) {
  Communicator& world = parallel != nullptr ? parallel->world() : single_process();
  Manifest part{run.position, optimizer.steps_taken(), run.data_checksums, {}, {}};
  agree(world, [&] {
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) throw std::system_error(error, folder.string() + ": cannot create");
    write_shards(folder, weights, optimizer, parallel, part);
  });

  const std::vector<std::string> parts = world.all_gather(encode_manifest_part(part));
  on_first_rank(world, [&] {
    Manifest manifest = join_manifest_parts(parts);
    for (const auto& [name, digest] : manifest.files) {
      if (fs::exists(folder / name)) continue;
      reject("cannot see {}, which another rank wrote; `out` must be one folder for all", (folder / name).string());
    }
    OutputFile config(folder / kCheckpointConfig);
    config.write(run.config_yaml.data(), std::ssize(run.config_yaml));
    manifest.files[kCheckpointConfig] = config.finish();
    write_manifest(folder, manifest);
  });
}

}  // namespace lathe
