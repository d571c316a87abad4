#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/shards/token_file.h"
#include "runtime/config/section.h"

namespace lathe {

// One entry of `data`: files that are read as one sequence.
struct FileSet {
  std::string name;   // of a named validation set or a source of a mixture; otherwise empty
  std::string key;    // "data.val.wiki"
  std::string where;  // "file:line: data.val.wiki", for messages
  std::vector<std::string> patterns;
  bool is_validation = false;
  double weight = 1;  // in a mixture
};

struct DataConfig {
  FileSet train;
  std::vector<FileSet> mixture;  // replaces train.patterns: sources of weight above 0, sorted by name
  std::vector<FileSet> val;
  std::optional<int64_t> synthetic_tokens;  // in place of `train`
  std::optional<std::string> tokenizer;
  std::string tokenizer_where;
  const TokenFormat* headerless = nullptr;  // of .bin files without a header
  bool shuffle = true;
};

// Reads and checks a `data` section. Opens no file.
DataConfig read_data_config(Section& keys);

}  // namespace lathe
