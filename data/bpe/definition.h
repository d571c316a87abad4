// What a tokenizer.json says, checked and in terms of bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/bpe/added_tokens.h"
#include "data/bpe/merges.h"
#include "data/bpe/pre_tokenizer.h"

namespace lathe::bpe {

struct Definition {
  std::string name;  // for messages
  std::string json;

  // The bytes of the tokens that words are made of, by id. Empty for an id that is unused or only an added token's.
  std::vector<std::string> tokens;
  std::vector<Merge> merges;
  bool ignore_merges = false;         // a word that is itself a token needs no merges
  std::optional<int32_t> unknown_id;  // for a byte that has no token

  std::vector<AddedToken> added_tokens;
  bool nfc = false;
  PreTokenizer pre_tokenizer;
  std::vector<int32_t> before_prompt, after_prompt;
  std::optional<int32_t> end_of_text;
  std::optional<int32_t> stop_token;  // where the files name one
};

}  // namespace lathe::bpe
