#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "model/hugging_face/read_config.h"
#include "model/hugging_face/tensor_names.h"
#include "model/hugging_face/weight_files.h"
#include "runtime/weights.h"

namespace lathe {

// The weights in a Hugging Face folder, seen as a registry's parameters. Any range can be read without the rest.
class HfWeights {
 public:
  // Checks from the headers alone that the files hold these parameters and no others; if not, it is an HfMismatch.
  HfWeights(const std::filesystem::path& folder, const HfConfig& config, const Registry& registry);

  // Elements [first, first + values.size()) of a parameter.
  void read(int param, int64_t first, std::span<float> values) const;

  // Fills this process's shards, a few megabytes at a time, without talking to other ranks. The caller then calls
  // ParamStore::values_replaced.
  void fill_shards(const Weights& weights) const;

 private:
  using Stored = HfWeightFiles::Stored;

  // A range of a parameter, which starts at element `offset` of an HfTensor.
  struct Source {
    ParamRange range;
    int64_t offset;
    bool is_transposed;
    const Stored* stored;
    const Stored* twin;  // a second copy of a tied weight, or nullptr
  };

  HfNaming detect_naming(HfFamily family) const;
  const Stored& claim(const std::string& name, const Shape& shape, bool may_have_more_rows);
  void add_sources(const HfTensor& tensor, const Stored& stored, const Stored* twin);

  std::filesystem::path folder_;
  HfWeightFiles files_;
  std::set<std::string> claimed_;
  std::vector<std::vector<Source>> sources_;  // by parameter
};

}  // namespace lathe
