#include "runtime/registry.h"

#include <algorithm>
#include <utility>

#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/host/for_each.h"
#include "runtime/random.h"

namespace lathe {

const std::vector<std::string>& role_names() {
  static const std::vector<std::string> names{"embedding", "head",   "query", "key",  "value", "attn_out",
                                              "mlp",       "router", "norm",  "bias", "latent"};
  return names;
}

const std::string& name_of(Role role) { return role_names().at(static_cast<size_t>(role)); }

int Registry::add_block(std::string name) {
  blocks_.push_back({std::move(name), {}});
  return static_cast<int>(blocks_.size()) - 1;
}

int Registry::add_buffer(int block, std::vector<ParamInfo> parts, int64_t row_multiple) {
  LATHE_REQUIRE(!parts.empty() && row_multiple >= 1, "a buffer needs at least one parameter");
  const bool stacks_rows = parts.size() > 1 || row_multiple > 1;
  BufferInfo buffer{.shape = parts[0].shape, .block = block, .params = {}};
  int64_t rows = 0;
  for (const ParamInfo& part : parts) {
    const std::string where = fmt::format("parameter {} of shape {}", part.name, to_string(part.shape));
    LATHE_REQUIRE(!part.name.empty() && names_.insert(part.name).second, "{} needs a name of its own", where);
    LATHE_REQUIRE(std::all_of(part.shape.begin(), part.shape.end(), [](int64_t size) { return size > 0; }),
                  "{} is empty", where);
    LATHE_REQUIRE(part.batch_dims >= 0 && part.batch_dims <= part.shape.dims(), "{} cannot have batch_dims = {}", where,
                  part.batch_dims);
    LATHE_REQUIRE(part.heads >= 1 && part.rows() % part.heads == 0, "{} cannot be cut into {} heads", where,
                  part.heads);
    if (!stacks_rows) continue;
    LATHE_REQUIRE(part.shape.with(0, 1) == buffer.shape.with(0, 1), "{} cannot be stacked under {}", where,
                  to_string(buffer.shape));
    rows += part.shape[0];
  }
  if (stacks_rows) buffer.shape[0] = round_up(rows, row_multiple);

  const auto index = static_cast<int>(buffers_.size());
  int64_t offset = 0;
  for (ParamInfo& part : parts) {
    part.buffer = index;
    part.offset = std::exchange(offset, offset + part.numel());
    buffer.params.push_back(static_cast<int>(params_.size()));
    params_.push_back(std::move(part));
  }
  blocks_.at(block).buffers.push_back(index);
  buffers_.push_back(std::move(buffer));
  return index;
}

int64_t Registry::parameter_count() const {
  int64_t count = 0;
  for (const ParamInfo& param : params_) count += param.numel();
  return count;
}

void initial_values(const ParamInfo& param, uint64_t seed, int64_t first, std::span<float> values) {
  const RandomStream random = RandomStream(seed, Purpose::initialization).fork(hash_name(param.name));
  const Init init = param.init;
  for_each_run(1, std::ssize(values), [&](int64_t /*row*/, int64_t begin, int64_t count) {
    for (int64_t i = begin; i < begin + count; ++i) {
      values[i] = init.std == 0 ? init.mean : init.mean + init.std * random.normal(first + i);
    }
  });
}

}  // namespace lathe
