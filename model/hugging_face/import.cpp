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

// Elements from `first` on of W [out, in], whose transpose is stored. Its rows are a band of the stored columns.
void read_transposed(const HfWeightFiles::Stored& stored, int64_t first, std::span<float> values) {
  const int64_t in = stored.entry->shape[0];
  const int64_t out = stored.entry->shape[1];
  const int64_t first_row = first / in;
  std::vector<float> band(ceil_div(first + std::ssize(values), in) - first_row);
  for (int64_t column = 0; column < in; ++column) {
    stored.file->read_floats(*stored.entry, column * out + first_row, band);
    for (int64_t row = 0; row < std::ssize(band); ++row) {
      const int64_t at = (first_row + row) * in + column - first;
      if (at >= 0 && at < std::ssize(values)) values[at] = band[row];
    }
  }
}

}  // namespace

HfWeights::HfWeights(const std::filesystem::path& folder, const HfConfig& config, const Registry& registry)
    : folder_(folder), files_(folder), sources_(registry.params().size()) {
  const bool is_tied = std::ranges::count(registry.params(), Role::head, &ParamInfo::role) == 0;
  const bool has_head = files_.find(kHfHead) != nullptr;
  std::string embedding;
  for_each_hf_tensor(registry, detect_naming(config.family), [&](const HfTensor& tensor) {
    const ParamInfo& param = registry.params()[tensor.ranges[0].param];
    // A tied weight may be stored under either name, or both. Untying it starts the head as a copy.
    std::string name = tensor.name;
    const Stored* twin = nullptr;
    if (param.name == "embedding.weight") {
      if (config.model.tie_embeddings && has_head && files_.find(name) == nullptr) name = kHfHead;
      if (is_tied && has_head && name != kHfHead) twin = &claim(kHfHead, tensor.shape, false);
      embedding = name;
    } else if (param.role == Role::head && config.model.tie_embeddings && !has_head) {
      name = embedding;
    }
    add_sources(tensor, claim(name, tensor.stored_shape(), param.name == "positions.weight"), twin);
  });
  for (const auto& [name, stored] : files_.tensors()) {
    if (claimed_.contains(name) || is_hf_buffer(name)) continue;
    throw HfMismatch("{} holds {}, which the configured model has no place for", stored.file->file().path().string(),
                     name);
  }
}

HfNaming HfWeights::detect_naming(HfFamily family) const {
  const auto any_name_has = [&](const std::string& part) {
    return std::ranges::any_of(files_.tensors(),
                               [&](const auto& tensor) { return tensor.first.find(part) != std::string::npos; });
  };
  return {.family = family,
          .has_prefix = any_name_has(hf_prefix(family)),
          .fuses_experts = any_name_has(".experts.gate_up_proj"),
          .renames_mixtral = any_name_has(".mlp.")};
}

// A shorter context takes the first rows of a position table.
const HfWeights::Stored& HfWeights::claim(const std::string& name, const Shape& shape, bool may_have_more_rows) {
  const Stored* stored = files_.find(name);
  if (stored == nullptr)
    throw HfMismatch("{} has no tensor {}, which the configured model needs", folder_.string(), name);
  const SafetensorsReader::Entry& entry = *stored->entry;
  const std::string file = stored->file->file().path().string();
  if (!entry.widens_to_float()) reject("{}: {} is {}, but weights must be F32, BF16 or F16", file, name, entry.type);
  const bool is_cut = may_have_more_rows && entry.shape.dims() == 2 && entry.shape[0] > shape[0];
  if ((is_cut ? entry.shape.with(0, shape[0]) : entry.shape) != shape) {
    throw HfMismatch("{}: {} is {}, but the configured model needs {}", file, name, to_string(entry.shape),
                     to_string(shape));
  }
  claimed_.insert(name);
  return *stored;
}

void HfWeights::add_sources(const HfTensor& tensor, const Stored& stored, const Stored* twin) {
  int64_t offset = 0;
  for (const ParamRange& range : tensor.ranges) {
    sources_[range.param].push_back({range, offset, tensor.is_transposed, &stored, twin});
    offset += range.count;
  }
}

void HfWeights::read(int param, int64_t first, std::span<float> values) const {
  for (const auto& [range, offset, is_transposed, stored, twin] : sources_.at(param)) {
    const int64_t begin = std::max(first, range.first);
    const int64_t end = std::min(first + std::ssize(values), range.first + range.count);
    if (begin >= end) continue;
    const std::span<float> part = values.subspan(begin - first, end - begin);
    const int64_t start = offset + begin - range.first;
    if (is_transposed) {
      read_transposed(*stored, start, part);
    } else {
      stored->file->read_floats(*stored->entry, start, part);
    }
    if (twin == nullptr) continue;
    std::vector<float> copy(part.size());
    twin->file->read_floats(*twin->entry, start, copy);
    if (std::memcmp(copy.data(), part.data(), part.size_bytes()) != 0) {
      reject(
          "{}: {} differs from the embedding, so they cannot be tied; set tie_word_embeddings to false in {}, and "
          "leave out model.tie_embeddings",
          folder_.string(), kHfHead, kHfConfigFile);
    }
  }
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
}

}  // namespace lathe
