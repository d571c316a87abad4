#include "dist/checkpoint/checkpoint.h"

#include <sys/resource.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "dist/comm/agree.h"
#include "optim/groups.h"
#include "runtime/base/log.h"
#include "runtime/base/require.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// A thousand ranks write more files than a process may hold open. Data and sockets need the rest of the limit.
size_t open_file_budget() {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur / 4 : 256;
}

std::string describe_rule(const std::string& rule) { return rule.empty() ? "frozen" : "updated by " + rule; }

// int8 state is stored as uint8 codes.
const char* state_type_name(DType type) { return type == DType::u8 ? "int8" : name_of(type); }

}  // namespace

Checkpoint::Checkpoint(std::filesystem::path folder, Communicator& world)
    : folder_(std::move(folder)), world_(&world), manifest_(read_manifest(folder_)) {
  check_files();
  run_ = {manifest_.position, read_file(config_path(), 16 << 20), manifest_.data_checksums};
}

void Checkpoint::check_files() const {
  std::map<std::string, std::vector<std::pair<const StoredPiece*, DType>>> pieces;  // by file
  const auto list_pieces = [&](const StoredTensor& stored) {
    for (const StoredPiece& piece : stored.pieces) pieces[piece.file].emplace_back(&piece, stored.dtype);
  };
  for (const auto& [name, param] : manifest_.params) {
    list_pieces(param.weights);
    for (const auto& [slot, stored] : param.state) list_pieces(stored);
  }

  int index = 0;
  for (const auto& [name, expected] : std::views::reverse(manifest_.files)) {  // weights first, so that they stay open
    if (index++ % world_->size() != world_->rank()) continue;
    const std::filesystem::path path = folder_ / name;
    const FileDigest found = digest_file(path);
    if (found.bytes != expected.bytes) reject("{} has {} bytes, not {}", path.string(), found.bytes, expected.bytes);
    if (found != expected) reject("{} does not match its checksum", path.string());
    for (const auto& [piece, dtype] : pieces[name]) {
      const SafetensorsFile::Entry& entry = file(name).entry(piece->key);
      if (entry.dtype != dtype || entry.shape.numel() != piece->count) {
        reject("{}: {} is not what the manifest describes", path.string(), piece->key);
      }
    }
  }
}

// The result is valid until the next call. Once the budget is used up, each new file closes the one opened last.
const SafetensorsFile& Checkpoint::file(const std::string& name) const {
  if (const auto open = open_files_.find(name); open != open_files_.end()) return *open->second;
  if (!name.ends_with(".safetensors")) reject("{} is not a safetensors file", (folder_ / name).string());
  if (open_files_.size() >= open_file_budget()) open_files_.erase(last_opened_);
  last_opened_ = name;
  return *open_files_.emplace(name, std::make_unique<SafetensorsFile>(folder_ / name)).first->second;
}

std::filesystem::path Checkpoint::config_path() const { return folder_ / kCheckpointConfig; }

void Checkpoint::read_weights(const Tensor& destination, const ParamInfo& param, int64_t first) const {
  const StoredTensor& stored = stored_param(param.name).weights;
  if (stored.shape != param.shape) reject("{}: {} does not fit its config.yaml", folder_.string(), param.name);
  read_elements(destination, stored, first);
}

const StoredParam& Checkpoint::stored_param(const std::string& name) const {
  const auto found = manifest_.params.find(name);
  if (found == manifest_.params.end()) reject("{} has no parameter {}, which this model has", folder_.string(), name);
  return found->second;
}

// Fills a flat tensor with the stored tensor's elements from `first` on, from whichever pieces hold them.
void Checkpoint::read_elements(const Tensor& destination, const StoredTensor& stored, int64_t first) const {
  const bool converts = destination.dtype() != stored.dtype;
  const Tensor raw = converts ? Tensor::empty(destination.device(), destination.shape(), stored.dtype) : destination;
  for (const StoredPiece& piece : stored.pieces) {
    const int64_t begin = std::max(first, piece.first);
    const int64_t end = std::min(first + raw.numel(), piece.first + piece.count);
    if (begin >= end) continue;
    file(piece.file).read_into(raw.sliced(0, begin - first, end - first), piece.key, begin - piece.first);
  }
  if (converts) copy_into(destination, raw);
}

void Checkpoint::check_params(const Weights& weights) const {
  std::set<std::string> declared;
  const auto check = [&](const std::string& name, const Shape& shape) {
    const StoredTensor& stored = stored_param(name).weights;
    if (stored.shape != shape || !is_floating(stored.dtype)) {
      reject("{}: {} is {} {} there, and {} in this model", folder_.string(), name, name_of(stored.dtype),
             to_string(stored.shape), to_string(shape));
    }
    declared.insert(name);
  };
  for (const ParamInfo& param : weights.registry().params()) check(param.name, param.shape);
  for (const auto& [name, tensor] : weights.layer_state()) check(name, tensor.shape());
  for (const auto& [name, param] : manifest_.params) {
    if (!declared.contains(name)) reject("{} has a parameter {}, which this model lacks", folder_.string(), name);
  }
}

void Checkpoint::restore(Weights& weights) const {
  std::set<std::string> conversions;
  agree(*world_, [&] {
    check_params(weights);
    for (const auto& [name, tensor] : weights.layer_state()) {
      read_elements(tensor.reshaped({-1}), stored_param(name).weights, 0);
    }
    for (const Shard& shard : weights.store().shards()) {
      const StoredTensor& stored = stored_param(weights.registry().params()[shard.param].name).weights;
      read_elements(shard.value(), stored, shard.first);
      if (stored.dtype != shard.value().dtype()) {
        conversions.insert(fmt::format("from {} to {}", name_of(stored.dtype), name_of(shard.value().dtype())));
      }
    }
  });
  weights.store().values_replaced();
  for (const std::string& conversion : conversions) warn("converted the checkpoint's weights " + conversion);
}

void Checkpoint::check_state(const Optimizer& optimizer, const Registry& registry) const {
  // The slots of each parameter that this rank owns a shard of. Other ranks check the rest.
  std::map<std::string, std::set<std::string>> declared;
  const std::vector<ParamSettings> routes = param_settings(optimizer.config(), registry);
  for (size_t i = 0; i < routes.size(); ++i) {
    const std::string& name = registry.params()[i].name;
    const std::string rule = routes[i].rule != nullptr ? routes[i].rule->name : "";
    if (stored_param(name).rule != rule) {
      reject("{}: {} is {} there, and {} in this run; optimizer state cannot be converted", folder_.string(), name,
             describe_rule(stored_param(name).rule), describe_rule(rule));
    }
    if (routes[i].slots.empty()) declared.try_emplace(name);
  }

  for (const StateTensor& state : optimizer.state()) {
    const auto& slots = stored_param(state.param).state;
    const auto found = slots.find(state.slot);
    if (found == slots.end()) {
      reject("{} has no state {} for {}, which this run needs", folder_.string(), state.slot, state.param);
    }
    const StoredTensor& stored = found->second;
    const DType type = state.tensor.dtype();
    const bool convertible = stored.dtype == type || (is_floating(stored.dtype) && is_floating(type));
    if (!convertible || stored.shape != state.whole_shape) {
      reject("{}: the state {} of {} is {} {} there, and {} {} in this run; that cannot be converted", folder_.string(),
             state.slot, state.param, state_type_name(stored.dtype), to_string(stored.shape), state_type_name(type),
             to_string(state.whole_shape));
    }
    declared[state.param].insert(state.slot);
  }

  for (const auto& [name, slots] : declared) {
    for (const auto& [slot, stored] : stored_param(name).state) {
      if (slots.contains(slot)) continue;
      reject("{} has the state {} for {}, which this run would drop", folder_.string(), slot, name);
    }
  }
}

void Checkpoint::restore(Optimizer& optimizer, const Registry& registry) const {
  std::set<std::string> conversions;
  agree(*world_, [&] {
    check_state(optimizer, registry);
    for (const StateTensor& state : optimizer.state()) {
      const Tensor& tensor = state.tensor;
      const StoredTensor& stored = stored_param(state.param).state.at(state.slot);
      read_elements(tensor.reshaped({tensor.numel()}), stored, state.first);
      if (stored.dtype != tensor.dtype()) {
        conversions.insert(fmt::format("{} from {} to {}", state.slot, name_of(stored.dtype), name_of(tensor.dtype())));
      }
    }
  });
  optimizer.set_steps_taken(manifest_.optimizer_steps);
  for (const std::string& conversion : conversions) warn("converted the checkpoint's optimizer state " + conversion);
}

}  // namespace lathe
