#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "model/hugging_face/read_config.h"
#include "model/hugging_face/stored_weight.h"
#include "model/hugging_face/tensor_names.h"
#include "model/hugging_face/weight_files.h"
#include "runtime/weights.h"

namespace lathe {

// The weights in a Hugging Face folder, seen as a registry's parameters. Any range can be read without the rest.
class HfWeights {
 public:
  // Checks from the headers alone that the files hold these parameters and no others; if not, it is an HfMismatch.
  // A vision model is skipped, and so are multi-token layers that the registry leaves out.
  HfWeights(const std::filesystem::path& folder, const HfConfig& config, const Registry& registry);

  // Elements [first, first + values.size()) of a parameter.
  void read(int param, int64_t first, std::span<float> values) const;
  // The routing biases, on the CPU, named as in Weights::layer_state().
  std::vector<NamedTensor> layer_state() const;

  // Fills this process's shards and layer state, a few megabytes at a time, without talking to other ranks. The caller
  // then calls ParamStore::values_replaced.
  void fill_shards(const Weights& weights) const;

 private:
  // A part of an HfTensor. Each of its slices starts at element `offset` of a group.
  struct Source {
    HfPart part;
    int64_t slice_size;
    int64_t group_size;
    int64_t offset;
    bool is_transposed;
    HfStoredWeight stored;
    std::optional<HfStoredWeight> twin;  // a second copy of a tied weight
  };

  HfNaming detect_naming(const HfConfig& config) const;
  HfStoredWeight claim(const std::string& name, const Shape& shape, bool may_have_more_rows = false);
  const HfWeightFiles::Stored* claim_scales(const std::string& name, const HfWeightFiles::Stored& codes);
  void add_sources(const HfTensor& tensor, const HfStoredWeight& stored, const std::optional<HfStoredWeight>& twin);
  void require_all_claimed(const HfConfig& config, const HfNaming& naming) const;
  int64_t read_run(const Source& source, int64_t first, std::span<float> values) const;

  std::filesystem::path folder_;
  HfWeightFiles files_;
  std::optional<std::array<int64_t, 2>> fp8_block_;
  std::set<std::string> claimed_;
  std::vector<std::vector<Source>> sources_;  // by parameter
  std::map<std::string, HfStoredWeight> states_;
};

}  // namespace lathe
