// Text becomes ids in the stages of the `tokenizers` library: added tokens are taken out, the rest is normalized and
// split into words, and each word's bytes are merged.
#include "data/bpe/bpe_tokenizer.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "data/bpe/nfc.h"
#include "data/bpe/word_cache.h"
#include "runtime/base/log.h"

namespace lathe::bpe {
namespace {

constexpr int32_t kNoToken = kIdLimit - 1;

ByteIds ids_of_bytes(const Definition& definition) {
  ByteIds ids;
  ids.fill(definition.unknown_id.value_or(kNoToken));
  for (int32_t id = 0; id < std::ssize(definition.tokens); ++id) {
    if (definition.tokens[id].size() == 1) ids[static_cast<uint8_t>(definition.tokens[id][0])] = id;
  }
  return ids;
}

// What each thread keeps between calls, for the tokenizer that it used last.
struct ThreadState {
  uint64_t owner = 0;
  WordCache cache;
  MergeTable::Scratch scratch;
};

class BpeTokenizer final : public Tokenizer {
 public:
  explicit BpeTokenizer(Definition definition)
      : definition_(std::move(definition)),
        byte_ids_(ids_of_bytes(definition_)),
        merges_(byte_ids_, definition_.merges),
        is_special_(definition_.tokens.size()) {
    for (int32_t id = 0; definition_.ignore_merges && id < vocab_size(); ++id) {
      if (whole_words_.insert(definition_.tokens[id]) == std::ssize(whole_word_ids_)) whole_word_ids_.push_back(id);
    }
    if (definition_.end_of_text) is_special_[*definition_.end_of_text] = true;
    for (const AddedToken& token : definition_.added_tokens) add(token);
  }

  int64_t vocab_size() const override { return std::ssize(definition_.tokens); }
  int32_t document_start() const override {
    return definition_.end_of_text.value_or(byte_ids_['\n'] != kNoToken ? byte_ids_['\n'] : 0);
  }
  bool has_end_of_text() const override { return definition_.end_of_text.has_value(); }
  int32_t stop_token() const override { return definition_.stop_token.value_or(document_start()); }
  bool can_encode() const override { return true; }

  std::vector<int32_t> encode(std::string_view text) const override {
    std::vector<int32_t> ids = definition_.before_prompt;
    encode_text(text, true, ids);
    ids.insert(ids.end(), definition_.after_prompt.begin(), definition_.after_prompt.end());
    return ids;
  }

  void encode_document(std::string_view text, std::vector<int32_t>& ids) const override {
    encode_text(text, false, ids);
  }

  size_t safe_cut(std::string_view text) const override {
    return definition_.pre_tokenizer.last_cut(text, [&](const char* at, Character left, Character right) {
      return !raw_tokens_.may_join(at[-1], at[0]) && !normalized_tokens_.may_join(at[-1], at[0]) &&
             (!definition_.nfc || nfc_keeps(left.code, right.code));
    });
  }

  std::string decode(int32_t id) const override { return is_used(id) ? definition_.tokens[id] : "\ufffd"; }

  int64_t token_bytes(int32_t id) const override {
    return is_used(id) && !is_special_[id] ? std::ssize(definition_.tokens[id]) : 0;
  }

  std::optional<std::string> json() const override { return definition_.json; }

 private:
  bool is_used(int32_t id) const { return id >= 0 && id < vocab_size() && !definition_.tokens[id].empty(); }

  void add(AddedToken token) {
    token.special |= is_special_[token.id];
    is_special_[token.id] = token.special;
    if (token.special || !is_used(token.id)) definition_.tokens[token.id] = token.spelling;
    std::string storage;
    if (token.normalized && definition_.nfc) token.spelling = std::string(to_nfc(token.spelling, storage));
    AddedTokens& group = token.normalized ? normalized_tokens_ : raw_tokens_;
    group.add(std::move(token));
  }

  void encode_text(std::string_view text, bool with_special, std::vector<int32_t>& ids) const {
    thread_local ThreadState thread_state;
    ThreadState& state = thread_state;
    if (const uint64_t owner = std::exchange(state.owner, serial_); owner != serial_ && owner != 0) state.cache = {};

    const auto on_new_word = [&](std::string_view word, std::vector<int32_t>& out) {
      encode_word(word, state.scratch, out);
    };
    const auto on_normalized = [&](std::string_view part) {
      definition_.pre_tokenizer.split(part, [&](Words words) { state.cache.encode(words, on_new_word, ids); });
    };
    const auto on_raw = [&](std::string_view part) {
      std::string storage;
      normalized_tokens_.encode(definition_.nfc ? to_nfc(part, storage) : part, with_special, on_normalized, ids);
    };
    raw_tokens_.encode(text, with_special, on_raw, ids);
  }

  void encode_word(std::string_view word, MergeTable::Scratch& scratch, std::vector<int32_t>& ids) const {
    if (definition_.ignore_merges) {
      const int32_t index = whole_words_.find(word);
      if (index != WordIndex::kAbsent) return ids.push_back(whole_word_ids_[index]);
    }
    const auto lacks_token = [&](uint8_t byte) { return byte_ids_[byte] == kNoToken; };
    const auto lacking = std::ranges::find_if(word, lacks_token);
    if (lacking == word.end()) return merges_.encode(word, scratch, ids);

    // SmolLM's vocabulary, for one, lacks some control characters.
    if (!has_warned_.exchange(true)) {
      warn(fmt::format("{} has no token for the byte {:#04x}; such bytes are left out, as by the `tokenizers` library",
                       definition_.name, static_cast<uint8_t>(*lacking)));
    }
    std::string rest(word);
    std::erase_if(rest, lacks_token);
    merges_.encode(rest, scratch, ids);
  }

  static inline std::atomic<uint64_t> instances = 0;

  const uint64_t serial_ = ++instances;  // unlike an address, never used again
  Definition definition_;
  ByteIds byte_ids_;
  MergeTable merges_;
  std::vector<bool> is_special_;
  WordIndex whole_words_;
  std::vector<int32_t> whole_word_ids_;
  AddedTokens raw_tokens_, normalized_tokens_;
  mutable std::atomic<bool> has_warned_ = false;
};

}  // namespace

std::unique_ptr<Tokenizer> make_tokenizer(Definition definition) {
  return std::make_unique<BpeTokenizer>(std::move(definition));
}

}  // namespace lathe::bpe
