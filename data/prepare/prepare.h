// From text to a folder of shards, with their tokenizer and a manifest.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "data/prepare/progress.h"
#include "data/shards/manifest.h"
#include "data/text/documents.h"

namespace lathe {

struct PrepareOptions {
  std::vector<std::string> inputs;  // see find_text_inputs()
  std::filesystem::path out;
  std::string tokenizer = kByteTokenizer;  // for load_tokenizer(), or "bpe:N" to train one with N ids
  TextOptions text{};
  double val_fraction = 0.01;
  int64_t shard_tokens = 100'000'000;
  bool replace = false;  // a data set that `out` already holds
};

// About `val_fraction` of the tokens are held out, as documents from across the whole input, in a shuffled order. `out`
// appears, or is replaced, only once it is complete.
DataManifest prepare_data(const PrepareOptions& options, const DataProgress& progress);

}  // namespace lathe
