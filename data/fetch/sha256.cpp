#include "data/fetch/sha256.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <stdexcept>

#include "runtime/base/require.h"
#include "runtime/io/file.h"

namespace lathe {
namespace {

// As in <openssl/sha.h>. It returns `digest`, or nullptr if it fails.
using Sha256 = unsigned char*(const unsigned char* data, size_t bytes, unsigned char* digest);

Sha256* load_sha256() {
  for (const char* name : {"libcrypto.so.3", "libcrypto.so.1.1", "libcrypto.so"}) {
    void* library = dlopen(name, RTLD_NOW);
    if (void* address = library != nullptr ? dlsym(library, "SHA256") : nullptr)
      return reinterpret_cast<Sha256*>(address);
  }
  reject(
      "checking a download needs libcrypto.so.3, which cannot be loaded; install OpenSSL, or fetch the data on another "
      "machine and copy its folder");
}

}  // namespace

std::string sha256_of(const std::filesystem::path& file) {
  constexpr int64_t kMaxBytes = int64_t{1} << 31;  // ten times a public shard
  static Sha256* const sha256 = load_sha256();
  const std::string content = read_file(file, kMaxBytes);
  std::array<unsigned char, 32> digest{};
  if (sha256(reinterpret_cast<const unsigned char*>(content.data()), content.size(), digest.data()) == nullptr) {
    throw std::runtime_error("libcrypto cannot compute a SHA-256");
  }
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace lathe
