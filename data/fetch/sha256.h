#pragma once

#include <filesystem>
#include <string>

namespace lathe {

// In hexadecimal, by OpenSSL's libcrypto, which is loaded when first used. Throws InputError if that is missing.
std::string sha256_of(const std::filesystem::path& file);

}  // namespace lathe
