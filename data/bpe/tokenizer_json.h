// Hugging Face's files for a tokenizer.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "data/bpe/definition.h"

namespace lathe::bpe {

inline constexpr const char* kEndOfText = "<|endoftext|>";

// If the file is called tokenizer.json, the tokenizer_config.json or config.json beside it may name the end-of-text
// token. Throws InputError for a damaged file, and for anything but byte-level BPE.
Definition read_tokenizer_json(const std::filesystem::path& path);
Definition parse_tokenizer_json(const std::string& name, std::string content);

// A tokenizer in GPT-2's style. `tokens` holds the bytes of each id; kEndOfText, if wanted, gets the id after them.
std::string write_tokenizer_json(std::span<const std::string> tokens, std::span<const Merge> merges, bool end_of_text);
std::string write_tokenizer_config(const std::optional<std::string>& start, const std::optional<std::string>& stop);

}  // namespace lathe::bpe
