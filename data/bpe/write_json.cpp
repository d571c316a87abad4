#include <fmt/core.h>

#include <string_view>

#include "data/bpe/alphabet.h"
#include "data/bpe/tokenizer_json.h"
#include "runtime/json_string.h"

namespace lathe::bpe {
namespace {

// Merges are spelled "left right", which all versions of the `tokenizers` library read.
constexpr std::string_view kTokenizerJson = R"({{
  "version": "1.0",
  "truncation": null,
  "padding": null,
  "added_tokens": [{}],
  "normalizer": null,
  "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true}},
  "post_processor": null,
  "decoder": {{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true}},
  "model": {{
    "type": "BPE",
    "dropout": null,
    "unk_token": null,
    "continuing_subword_prefix": null,
    "end_of_word_suffix": null,
    "fuse_unk": false,
    "byte_fallback": false,
    "vocab": {{{}
    }},
    "merges": [{}
    ]
  }}
}}
)";

constexpr std::string_view kSpecialToken = R"(
    {{"id": {}, "content": {},
     "single_word": false, "lstrip": false, "rstrip": false, "normalized": false, "special": true}}
  )";

void add_line(std::string& lines, const std::string& item) {
  lines.append(lines.empty() ? "\n      " : ",\n      ").append(item);
}

}  // namespace

std::string write_tokenizer_json(std::span<const std::string> tokens, std::span<const Merge> merges, bool end_of_text) {
  std::string added, vocabulary, pairs;
  for (size_t id = 0; id < tokens.size(); ++id) {
    add_line(vocabulary, fmt::format("{}: {}", json_string(to_alphabet(tokens[id])), id));
  }
  if (end_of_text) {
    add_line(vocabulary, fmt::format("{}: {}", json_string(kEndOfText), tokens.size()));
    added = fmt::format(kSpecialToken, tokens.size(), json_string(kEndOfText));
  }
  for (const Merge& merge : merges) {
    add_line(pairs, json_string(to_alphabet(tokens[merge.left]) + ' ' + to_alphabet(tokens[merge.right])));
  }
  return fmt::format(kTokenizerJson, added, vocabulary, pairs);
}

std::string write_tokenizer_config(const std::optional<std::string>& start, const std::optional<std::string>& stop) {
  return fmt::format(R"({{
  "tokenizer_class": "PreTrainedTokenizerFast",
  "bos_token": {0},
  "eos_token": {1},
  "clean_up_tokenization_spaces": false
}}
)",
                     start ? json_string(*start) : "null", stop ? json_string(*stop) : "null");
}

}  // namespace lathe::bpe
