// A tokenizer.json spells tokens in GPT-2's alphabet, which has a visible character for each byte: Latin-1's visible
// characters stand for themselves, and the other 68 bytes take U+0100 onwards, in order. A space becomes U+0120.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lathe::bpe {

std::string to_alphabet(std::string_view bytes);

// Absent if the spelling has a character outside the alphabet.
std::optional<std::string> from_alphabet(std::string_view spelling);

// All 256, in the order of their characters, which is that of GPT-2's first ids.
std::string bytes_in_alphabet_order();

}  // namespace lathe::bpe
