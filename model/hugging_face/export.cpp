#include "model/hugging_face/export.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "model/hugging_face/tensor_names.h"
#include "runtime/base/require.h"
#include "runtime/io/safetensors.h"

namespace lathe {
namespace {

constexpr int64_t kChunk = 1 << 20;

// The largest fp32 values round to infinity in bf16, so it is what is written that is checked.
void write_values(OutputFile& file, const HfTensor& tensor, std::span<const float> values, DType type) {
  const auto is_finite = [&](float value) {
    return std::isfinite(type == DType::f32 ? value : to_float(to_bf16(value)));
  };
  if (const auto bad = std::ranges::find_if_not(values, is_finite); bad != values.end()) {
    reject("the weight {} holds {}, so its run has diverged; export an earlier checkpoint, with --step", tensor.name,
           *bad);
  }
  if (type == DType::f32) return file.write(values.data(), std::ssize(values) * size_of(type));
  std::vector<BFloat16> rounded(values.size());
  std::ranges::transform(values, rounded.begin(), to_bf16);
  file.write(rounded.data(), std::ssize(rounded) * size_of(type));
}

// The part's elements from `first` on, as they are stored. If its rows move, they must be a whole head.
std::vector<float> stored_values(const HfPart& part, int64_t first, int64_t count, ParamReader read) {
  std::vector<float> values(count);
  read(part.param, part.first + first, values);
  if (part.scale != 1) {
    for (float& value : values) value = (value + part.offset) * part.scale - part.offset;
  }
  if (part.order.rotary == 0) return values;
  std::vector<float> moved(count);
  const int64_t cols = count / part.order.rows;
  for (int64_t row = 0; row < part.order.rows; ++row) {
    std::copy_n(values.begin() + row * cols, cols, moved.begin() + part.order.place_of(row) * cols);
  }
  return moved;
}

void for_each_piece(const HfTensor& tensor, int64_t group, ParamReader read,
                    FunctionRef<void(const std::vector<float>&)> visit) {
  for (const HfPart& part : tensor.parts) {
    const int64_t size = part.count / tensor.groups;
    const int64_t step = part.order.rotary > 0 ? size : kChunk;
    for (int64_t done = 0; done < size; done += step) {
      visit(stored_values(part, group * size + done, std::min(step, size - done), read));
    }
  }
}

void write_group(OutputFile& file, const HfTensor& tensor, int64_t group, DType type, ParamReader read) {
  if (!tensor.is_transposed) {
    return for_each_piece(tensor, group, read,
                          [&](const std::vector<float>& piece) { write_values(file, tensor, piece, type); });
  }
  const int64_t in = tensor.shape[-1];
  std::vector<float> column(tensor.shape[-2]);
  std::vector<float> matrix;
  matrix.reserve(column.size() * in);
  for_each_piece(tensor, group, read,
                 [&](const std::vector<float>& piece) { matrix.insert(matrix.end(), piece.begin(), piece.end()); });
  for (int64_t i = 0; i < in; ++i) {
    for (int64_t row = 0; row < std::ssize(column); ++row) column[row] = matrix[row * in + i];
    write_values(file, tensor, column, type);
  }
}

// A model without a routing bias routes as one whose bias is zero.
std::vector<float> state_values(const HfTensor& tensor, const std::optional<std::vector<NamedTensor>>& layer_state) {
  LATHE_REQUIRE(layer_state.has_value(), "write_hf_weights: {} needs the layer state", tensor.name);
  const auto found = std::ranges::find(*layer_state, tensor.state, &NamedTensor::name);
  return found == layer_state->end() ? std::vector<float>(tensor.shape.numel()) : found->tensor.to_floats();
}

// bf16 would change which experts a bias chooses, and cannot hold a small gain as its distance from 1.
bool needs_fp32(const HfTensor& tensor) {
  return !tensor.state.empty() ||
         std::ranges::any_of(tensor.parts, [](const HfPart& part) { return part.scale != 1 && part.offset != 0; });
}

}  // namespace

void write_hf_weights(const std::filesystem::path& path, HfFamily family, const Registry& registry, DType type,
                      ParamReader read, const std::optional<std::vector<NamedTensor>>& layer_state) {
  std::vector<HfTensor> tensors;
  for_each_hf_tensor(registry, HfNaming(family), [&](const HfTensor& tensor) { tensors.push_back(tensor); });
  std::ranges::stable_partition(tensors, needs_fp32);  // so that each is aligned
  std::vector<TensorHeading> headings;
  headings.reserve(tensors.size());
  for (const HfTensor& tensor : tensors) {
    headings.push_back({tensor.name, needs_fp32(tensor) ? DType::f32 : type, tensor.stored_shape()});
  }
  stream_safetensors(path, headings, {{"format", "pt"}}, [&](size_t i, OutputFile& file) {
    const HfTensor& tensor = tensors[i];
    if (!tensor.state.empty()) return write_values(file, tensor, state_values(tensor, layer_state), DType::f32);
    for (int64_t group = 0; group < tensor.groups; ++group) write_group(file, tensor, group, headings[i].dtype, read);
  });
}

}  // namespace lathe
