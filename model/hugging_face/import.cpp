#include "model/hugging_face/import.h"

#include <algorithm>
#include <cstring>

#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/device.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

constexpr int64_t kChunk = 1 << 20;

}  // namespace

HfWeights::HfWeights(const std::filesystem::path& folder, const HfConfig& config, const Registry& registry)
    : folder_(folder), files_(folder), fp8_block_(config.fp8_block), sources_(registry.params().size()) {
  const HfNaming naming = detect_naming(config);
  const bool is_tied = std::ranges::count(registry.params(), Role::head, &ParamInfo::role) == 0;
  const bool has_head = files_.find(naming.head) != nullptr;
  std::string embedding;
  for_each_hf_tensor(registry, naming, [&](const HfTensor& tensor) {
    std::string name = tensor.name;
    if (tensor.is_spare) {
      if (files_.find(name) != nullptr) claim(name, tensor.shape);
      return;
    }
    if (!tensor.state.empty()) {
      states_[tensor.state] = claim(name, tensor.shape);
      return;
    }
    // A tied weight may be stored under either name, or both. Untying it starts the head as a copy.
    const ParamInfo& param = registry.params()[tensor.parts[0].param];
    std::optional<HfStoredWeight> twin;
    if (param.name == "embedding.weight") {
      if (config.model.tie_embeddings && has_head && files_.find(name) == nullptr) name = naming.head;
      if (is_tied && has_head && name != naming.head) twin = claim(naming.head, tensor.shape);
      embedding = name;
    } else if (param.role == Role::head && config.model.tie_embeddings && !has_head) {
      name = embedding;
    }
    add_sources(tensor, claim(name, tensor.stored_shape(), param.name == "positions.weight"), twin);
  });
  require_all_claimed(config, naming);
}

// A model that was saved without its head has no prefix. One with a vision model has a longer one.
HfNaming HfWeights::detect_naming(const HfConfig& config) const {
  const auto any_name_has = [&](const std::string& part) {
    return std::ranges::any_of(files_.tensors(),
                               [&](const auto& tensor) { return tensor.first.find(part) != std::string::npos; });
  };
  HfNaming naming(config.family);
  if (!any_name_has(naming.prefix)) naming.prefix.clear();
  for (const char* prefix : {"language_model.", "model.language_model.", "language_model.model."}) {
    if (config.is_multimodal && any_name_has(prefix)) naming.prefix = prefix;
  }
  for (const char* head : {kHfHead, "language_model.lm_head.weight"}) {
    if (files_.find(head) != nullptr) naming.head = head;
  }
  naming.fuses_experts = naming.fuses_experts || any_name_has(".experts.gate_up_proj");
  naming.renames_mixtral = any_name_has(".mlp.");
  naming.interleaves = config.interleaves;
  return naming;
}

// A shorter context takes the first rows of a position table.
HfStoredWeight HfWeights::claim(const std::string& name, const Shape& shape, bool may_have_more_rows) {
  const HfWeightFiles::Stored* stored = files_.find(name);
  if (stored == nullptr)
    throw HfMismatch("{} has no tensor {}, which the configured model needs", folder_.string(), name);
  const SafetensorsReader::Entry& entry = *stored->entry;
  const bool is_cut = may_have_more_rows && entry.shape.dims() == 2 && entry.shape[0] > shape[0];
  if ((is_cut ? entry.shape.with(0, shape[0]) : entry.shape) != shape) {
    throw HfMismatch("{}: {} is {}, but the configured model needs {}", stored->file->file().path().string(), name,
                     to_string(entry.shape), to_string(shape));
  }
  claimed_.insert(name);
  if (entry.widens_to_float()) return {stored};
  return {stored, claim_scales(name, *stored), fp8_block_.value()};
}

const HfWeightFiles::Stored* HfWeights::claim_scales(const std::string& name, const HfWeightFiles::Stored& codes) {
  const SafetensorsReader::Entry& entry = *codes.entry;
  const std::string file = codes.file->file().path().string();
  if (entry.type != "F8_E4M3" || entry.shape.dims() != 2 || !fp8_block_) {
    reject("{}: {} is {}, but weights must be F32, BF16 or F16, or F8_E4M3 matrices with a quantization_config", file,
           name, entry.type);
  }
  const auto [rows, cols] = *fp8_block_;
  const Shape shape{ceil_div(entry.shape[0], rows), ceil_div(entry.shape[1], cols)};
  const std::string scales_name = name + "_scale_inv";
  const HfWeightFiles::Stored* scales = files_.find(scales_name);
  if (scales == nullptr || !scales->entry->widens_to_float() || scales->entry->shape != shape) {
    reject("{}: {} is fp8, so with a weight_block_size of [{}, {}] it needs {}, as F32 {}; copy the folder again", file,
           name, rows, cols, scales_name, to_string(shape));
  }
  claimed_.insert(scales_name);
  return scales;
}

void HfWeights::add_sources(const HfTensor& tensor, const HfStoredWeight& stored,
                            const std::optional<HfStoredWeight>& twin) {
  const int64_t group_size = tensor.shape.numel() / tensor.groups;
  int64_t offset = 0;
  for (const HfPart& part : tensor.parts) {
    const int64_t slice_size = part.count / tensor.groups;
    sources_[part.param].push_back({part, slice_size, group_size, offset, tensor.is_transposed, stored, twin});
    offset += slice_size;
  }
}

void HfWeights::require_all_claimed(const HfConfig& config, const HfNaming& naming) const {
  std::vector<std::string> skipped;
  if (config.is_multimodal) skipped = {"vision_tower.", "vision_model.", "multi_modal_projector."};
  for (int64_t i = 0; i < config.model.mtp_layers(); ++i) {
    const std::string layer = fmt::format("{}layers.{}.", naming.prefix, config.model.layers + i);
    if (!claimed_.contains(layer + "eh_proj.weight")) skipped.push_back(layer);
  }
  for (const auto& tensor : files_.tensors()) {
    const std::string& name = tensor.first;
    const auto is_within = [&](const std::string& part) { return name.find(part) != std::string::npos; };
    if (claimed_.contains(name) || is_hf_buffer(name) || std::ranges::any_of(skipped, is_within)) continue;
    throw HfMismatch("{} holds {}, which the configured model has no place for",
                     tensor.second.file->file().path().string(), name);
  }
}

// Reads the part's elements from `first` on, for as long as they lie together in the file. Returns how many.
int64_t HfWeights::read_run(const Source& source, int64_t first, std::span<float> values) const {
  const HfPart& part = source.part;
  const int64_t group = first / source.slice_size;
  const int64_t row_size = source.slice_size / part.order.rows;
  const int64_t col = first % row_size;
  const int64_t start = source.offset + part.order.place_of(first % source.slice_size / row_size) * row_size + col;
  values = values.first(std::min(std::ssize(values), row_size - col));
  if (source.is_transposed) {
    source.stored.read_transposed(group, start, values);
  } else {
    source.stored.read(group * source.group_size + start, values);
  }
  if (source.twin) {
    std::vector<float> copy(values.size());
    source.twin->read(start, copy);
    if (std::memcmp(copy.data(), values.data(), values.size_bytes()) != 0) {
      reject(
          "{}: {} differs from the embedding, so they cannot be tied; set tie_word_embeddings to false in {}, and "
          "leave out model.tie_embeddings",
          folder_.string(), kHfHead, kHfConfigFile);
    }
  }
  if (part.scale != 1) {
    for (float& value : values) value = (value + part.offset) / part.scale - part.offset;
  }
  return std::ssize(values);
}

void HfWeights::read(int param, int64_t first, std::span<float> values) const {
  for (const Source& source : sources_.at(param)) {
    const HfPart& part = source.part;
    const int64_t end = std::min(first + std::ssize(values), part.first + part.count);
    for (int64_t at = std::max(first, part.first); at < end;) {
      at += read_run(source, at - part.first, values.subspan(at - first, end - at));
    }
  }
}

std::vector<NamedTensor> HfWeights::layer_state() const {
  std::vector<NamedTensor> tensors;
  tensors.reserve(states_.size());
  for (const auto& [name, stored] : states_) {
    const Shape& shape = stored.values->entry->shape;
    std::vector<float> values(shape.numel());
    stored.read(0, values);
    tensors.push_back({name, Tensor::from_floats(open_device(DeviceKind::cpu), shape, values)});
  }
  return tensors;
}

void HfWeights::fill_shards(const Weights& weights) const {
  ParamStore& store = weights.store();
  std::vector<float> buffer(kChunk);
  for (const Shard& shard : store.shards()) {
    for (int64_t begin = 0; begin < shard.size(); begin += kChunk) {
      const int64_t count = std::min(kChunk, shard.size() - begin);
      const std::span<float> values = std::span(buffer).first(count);
      read(shard.param, shard.first + begin, values);
      copy_into(shard.value().sliced(0, begin, begin + count), Tensor::from_floats(store.device(), {count}, values));
    }
  }
  for (const auto& [name, tensor] : weights.layer_state()) {
    const auto stored = states_.find(name);
    if (stored == states_.end()) continue;  // a bias that the run adds starts at zero
    const std::span<float> values = std::span(buffer).first(tensor.numel());
    stored->second.read(0, values);
    copy_into(tensor, Tensor::from_floats(tensor.device(), tensor.shape(), values));
  }
}

}  // namespace lathe
