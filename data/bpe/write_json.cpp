#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <string_view>

#include "data/bpe/alphabet.h"
#include "data/bpe/tokenizer_json.h"
#include "runtime/io/json_string.h"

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

std::string with_added_tokens(const std::string& json, std::span<const AddedToken> tokens) {
  nlohmann::json root = nlohmann::json::parse(json);
  nlohmann::json& entries = root["added_tokens"] = nlohmann::json::array();
  for (const AddedToken& token : tokens) {
    entries.push_back({{"id", token.id},
                       {"content", token.spelling},
                       {"single_word", false},
                       {"lstrip", token.lstrip},
                       {"rstrip", token.rstrip},
                       {"normalized", token.normalized},
                       {"special", token.special}});
  }
  return root.dump() + '\n';
}

// By default transformers 4 makes token_type_ids, which GPT-2 would add to its input, and turns off the
// add_prefix_space of a pre-tokenizer that is not a Sequence.
std::string write_tokenizer_config(const std::string& json, const std::optional<std::string>& start,
                                   const std::optional<std::string>& stop) {
  const nlohmann::json root = nlohmann::json::parse(json);
  const bool adds_space =
      root.value(nlohmann::json::json_pointer("/pre_tokenizer/add_prefix_space"), nlohmann::json()) == true;
  return fmt::format(R"({{
  "tokenizer_class": "PreTrainedTokenizerFast",
  "model_input_names": ["input_ids", "attention_mask"],
  "add_prefix_space": {},
  "bos_token": {},
  "eos_token": {},
  "clean_up_tokenization_spaces": false
}}
)",
                     adds_space, start ? json_string(*start) : "null", stop ? json_string(*stop) : "null");
}

}  // namespace lathe::bpe
