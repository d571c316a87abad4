// The one place that says what a parameter is. It holds no addresses, so a model can be described, and its
// sharding planned, with nothing allocated.
//
// A *parameter* is a logical tensor: what optimizers and checkpoints see. A *buffer* is what a kernel sees: one or
// more parameters stacked by rows (query, key and value share one), perhaps followed by padding rows that stay
// zero. A *block* is the buffers of one transformer block, or of the model's input or output. ZeRO stage 3 gathers
// and releases them together.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/shape.h"

namespace lathe {

// A parameter's role decides which rule trains it; its name and shape do not. A tied embedding and head is one
// `embedding`.
enum class Role : uint8_t { embedding, head, query, key, value, attn_out, mlp, router, norm, bias, latent };

// In the order of the enum.
const std::vector<std::string>& role_names();
const std::string& name_of(Role role);

// Initial values: mean + std * N(0, 1).
struct Init {
  float mean = 0;
  float std = 0;
};

// How much wider and deeper a parameter's model is than the one whose settings were tuned. Only the parameters of
// transformer blocks have a depth.
struct Growth {
  double width = 1;
  double depth = 1;

  bool operator==(const Growth&) const = default;
};

struct ParamInfo {
  std::string name;
  Shape shape;  // weights are [out, in]
  Role role = Role::mlp;
  Init init{};
  int64_t heads = 1;   // query and key: the rows form this many equal groups
  int batch_dims = 0;  // leading dimensions that stack independent tensors; 1 for experts
  Growth growth{};     // set by the ParamBlock

  // Set by the registry: the parameter is elements [offset, offset + numel) of that buffer.
  int buffer = -1;
  int64_t offset = 0;

  // A *unit* is one matrix or vector of the parameter: all of it, or one expert's in a stack. A matrix's columns are
  // all its dimensions but the first. A vector has one column.
  int64_t numel() const { return shape.numel(); }
  int64_t units() const { return shape.product(0, batch_dims); }
  int64_t unit_size() const { return shape.product(batch_dims, shape.dims()); }
  bool is_matrix() const { return shape.dims() - batch_dims >= 2; }
  int64_t rows() const { return shape.dims() > batch_dims ? shape[batch_dims] : 1; }
  int64_t cols() const { return unit_size() / rows(); }
};

struct BufferInfo {
  Shape shape;
  int block = 0;
  std::vector<int> params;
};

struct BlockInfo {
  std::string name;
  std::vector<int> buffers;
};

class Registry {
 public:
  // Block 0 is resident: it holds what several blocks share, such as a tied embedding.
  static constexpr int kResidentBlock = 0;

  Registry() : blocks_{{"resident", {}}} {}

  int add_block(std::string name);
  // Stacks `parts` by rows into a new buffer, padded to a multiple of `row_multiple` rows. Returns its index.
  int add_buffer(int block, std::vector<ParamInfo> parts, int64_t row_multiple = 1);

  const std::vector<ParamInfo>& params() const { return params_; }
  const std::vector<BufferInfo>& buffers() const { return buffers_; }
  const std::vector<BlockInfo>& blocks() const { return blocks_; }

  // Logical elements: padding is left out and a tied weight counts once.
  int64_t parameter_count() const;

 private:
  std::vector<ParamInfo> params_;
  std::vector<BufferInfo> buffers_;
  std::vector<BlockInfo> blocks_;
  std::set<std::string> names_;
};

// The initial values of elements [first, first + values.size()). They depend on the seed, the name and the index
// alone, so any slice can be made without the rest.
void initial_values(const ParamInfo& param, uint64_t seed, int64_t first, std::span<float> values);

}  // namespace lathe
