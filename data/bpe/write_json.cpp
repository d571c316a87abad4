#include <nlohmann/json.hpp>

#include "data/bpe/alphabet.h"
#include "data/bpe/tokenizer_json.h"

namespace lathe::bpe {
namespace {

using Json = nlohmann::json;

Json to_json(const AddedToken& token) {
  return {{"id", token.id},          {"content", token.spelling}, {"single_word", false},
          {"lstrip", token.lstrip},  {"rstrip", token.rstrip},    {"normalized", token.normalized},
          {"special", token.special}};
}

}  // namespace

std::string write_tokenizer_json(std::span<const std::string> tokens, std::span<const Merge> merges, bool end_of_text) {
  Json root = Json::parse(R"({
    "version": "1.0", "truncation": null, "padding": null, "normalizer": null, "post_processor": null,
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
    "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
    "added_tokens": [],
    "model": {"type": "BPE", "dropout": null, "unk_token": null, "continuing_subword_prefix": null,
              "end_of_word_suffix": null, "fuse_unk": false, "byte_fallback": false, "vocab": {}, "merges": []}})");
  Json& model = root["model"];
  for (size_t id = 0; id < tokens.size(); ++id) model["vocab"][to_alphabet(tokens[id])] = id;
  // All versions of the `tokenizers` library read a merge that is spelled "left right".
  for (const Merge& merge : merges) {
    model["merges"].push_back(to_alphabet(tokens[merge.left]) + ' ' + to_alphabet(tokens[merge.right]));
  }
  if (end_of_text) {
    const auto id = static_cast<int32_t>(tokens.size());
    model["vocab"][kEndOfText] = id;
    root["added_tokens"].push_back(to_json({.spelling = kEndOfText, .id = id, .special = true}));
  }
  return root.dump(2) + '\n';
}

std::string with_added_tokens(const std::string& json, std::span<const AddedToken> tokens) {
  Json root = Json::parse(json);
  Json& entries = root["added_tokens"] = Json::array();
  for (const AddedToken& token : tokens) entries.push_back(to_json(token));
  return root.dump() + '\n';
}

// By default transformers 4 makes token_type_ids, which GPT-2 would add to its input, and turns off the
// add_prefix_space of a pre-tokenizer that is not a Sequence.
std::string write_tokenizer_config(const std::string& json, const std::optional<std::string>& start,
                                   const std::optional<std::string>& stop) {
  const Json adds_space = Json::parse(json).value(Json::json_pointer("/pre_tokenizer/add_prefix_space"), Json());
  const Json config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                       {"model_input_names", Json::array({"input_ids", "attention_mask"})},
                       {"add_prefix_space", adds_space == true},
                       {"bos_token", start ? Json(*start) : Json()},
                       {"eos_token", stop ? Json(*stop) : Json()},
                       {"clean_up_tokenization_spaces", false}};
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace lathe::bpe
