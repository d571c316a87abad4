// Unicode's composed normal form (NFC), through ICU.
#pragma once

#include <string>
#include <string_view>

namespace lathe::bpe {

// `text` itself, or its normal form in `storage`. Bytes that are not UTF-8 pass through.
std::string_view to_nfc(std::string_view text, std::string& storage);

// Whether these neighbours stay as they are, whatever surrounds them.
bool nfc_keeps(char32_t left, char32_t right);

}  // namespace lathe::bpe
