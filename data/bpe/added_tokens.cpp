#include "data/bpe/added_tokens.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "data/bpe/characters.h"

namespace lathe::bpe {
namespace {

const char* skip_spaces_backwards(const char* begin, const char* at) {
  while (at > begin) {
    const Character last = character_before(begin, at);
    if (last.kind != CharClass::space) break;
    at -= last.bytes;
  }
  return at;
}

}  // namespace

void AddedTokens::add(AddedToken token) {
  const size_t size = token.spelling.size();
  const auto byte = [&](size_t at) { return static_cast<uint8_t>(token.spelling[at]); };
  for (size_t at = 1; at < size; ++at) joined_.set(byte(at - 1) << 8 | byte(at));
  for (int next = 0; token.rstrip && next < 256; ++next) joined_.set(byte(size - 1) << 8 | next);
  has_ordinary_ |= !token.special;

  std::vector<AddedToken>& tokens = by_first_byte_[byte(0)];
  const auto size_of = [](const AddedToken& other) { return other.spelling.size(); };
  tokens.insert(std::ranges::upper_bound(tokens, size, std::greater(), size_of), std::move(token));
}

const AddedToken* AddedTokens::longest_at(std::string_view text) const {
  const auto first = static_cast<uint8_t>(text[0]);
  const std::vector<AddedToken>& tokens = by_first_byte_[first];
  if (tokens.empty()) return nullptr;
  // The second byte rules out most places, which matters with hundreds of tokens that start with '<'.
  const bool may_go_on = text.size() > 1 && joined_[first << 8 | static_cast<uint8_t>(text[1])];
  for (auto token = may_go_on ? tokens.begin() : tokens.end() - 1; token != tokens.end(); ++token) {
    if (text.starts_with(token->spelling)) return &*token;
  }
  return nullptr;
}

void AddedTokens::encode(std::string_view text, bool with_special, FunctionRef<void(std::string_view)> encode_text,
                         std::vector<int32_t>& ids) const {
  if (!with_special && !has_ordinary_) return encode_text(text);
  const char* done = text.data();
  const char* end = done + text.size();
  for (const char* at = done; at < end;) {
    const AddedToken* token = longest_at({at, end});
    const char* start = at;
    at += token != nullptr ? token->spelling.size() : 1;
    if (token == nullptr || (token->special && !with_special)) continue;
    if (token->lstrip) start = skip_spaces_backwards(done, start);
    if (start > done) encode_text({done, start});
    ids.push_back(token->id);
    done = token->rstrip ? skip_class(CharClass::space, at, end) : at;
  }
  encode_text({done, end});
}

}  // namespace lathe::bpe
