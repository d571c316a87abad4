// From one entry of `data` to its tokens.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/config.h"
#include "data/token_source.h"
#include "data/tokenizer.h"

namespace lathe {

// As expand_paths(), but a prepared or fetched folder stands for its training or its validation shards.
std::vector<std::filesystem::path> list_files(const FileSet& set);

struct OpenFileSet {
  std::unique_ptr<TokenSource> source;
  // The tokenizer that the files imply, for load_tokenizer(): their manifest's, or `bytes` for text.
  std::optional<std::string> own_tokenizer;
};

// `tokenizer` is the configured one, or nullptr. Text is encoded with it, and shards from another one are refused.
OpenFileSet open_file_set(const FileSet& set, const DataConfig& config, const Tokenizer* tokenizer, int64_t vocab_size);

}  // namespace lathe
