#include "data/shards/token_file.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>
#include <vector>

#include "runtime/base/require.h"
#include "runtime/io/sampled_checksum.h"

namespace lathe {
namespace {

static_assert(std::endian::native == std::endian::little, "shards are read in place");

int32_t header_word(std::string_view header, size_t index) {
  int32_t word = 0;
  if (header.size() >= 4 * (index + 1)) std::memcpy(&word, header.data() + 4 * index, 4);
  return word;
}

TokenFile inspect_shard(const InputFile& input, std::string_view header, const TokenFormat& format) {
  const std::string name = input.path().string();
  if (input.size() < kHeaderBytes) {
    reject("{}: the file ends after {} of its header's {} bytes; download the shard again", name, input.size(),
           kHeaderBytes);
  }
  if (header_word(header, 1) != format.version) {
    reject("{}: the header says version {}, but a {} has version {}; write the shard again", name,
           header_word(header, 1), format.name, format.version);
  }
  TokenFile file{input.path(), &format, kHeaderBytes, static_cast<uint32_t>(header_word(header, 2))};
  if (file.bytes() != input.size()) {
    reject("{}: header promises {} tokens ({} bytes) but the file holds {} ({} bytes); download the shard again", name,
           file.count, file.bytes(), (input.size() - kHeaderBytes) / format.token_bytes, input.size());
  }
  return file;
}

TokenFile inspect_headerless(const InputFile& input, const TokenFormat* format, int32_t first_word) {
  if (format == nullptr) {
    reject(
        "{} has no shard header: it starts with the number {}, not {} (GPT-2) or {} (Llama-3); for nanoGPT's files set "
        "data.headerless: uint16, and give text another extension",
        input.path().string(), first_word, kGpt2Shard.magic, kLlama3Shard.magic);
  }
  if (input.size() % format->token_bytes != 0) {
    reject("{}: its {} bytes are no whole number of {}-byte ids; check data.headerless, or copy the file again",
           input.path().string(), input.size(), format->token_bytes);
  }
  return {input.path(), format, 0, input.size() / format->token_bytes};
}

std::string read_header(const InputFile& input) {
  std::string header(std::min(input.size(), kHeaderBytes), '\0');
  input.read(header.data(), 0, std::ssize(header));
  return header;
}

TokenFile inspect_text(const InputFile& input, std::string_view start) {
  const int64_t byte_order_mark = start.starts_with("\xef\xbb\xbf") ? 3 : 0;
  return {input.path(), &kText, byte_order_mark, input.size() - byte_order_mark};
}

}  // namespace

const TokenFormat* headerless_format(std::string_view id_type) {
  if (id_type == "uint16") return &kHeaderless16;
  return id_type == "uint32" ? &kHeaderless32 : nullptr;
}

TokenFile inspect_token_file(const std::filesystem::path& path, const TokenFormat* headerless) {
  const InputFile input(path);
  const std::string header = read_header(input);
  const int32_t magic = header_word(header, 0);
  for (const TokenFormat* format : {&kGpt2Shard, &kLlama3Shard}) {
    if (magic == format->magic) return inspect_shard(input, header, *format);
  }
  if (magic == kTokenizerMagic) reject("{} is a tokenizer, not tokens; give it as data.tokenizer", path.string());
  const bool is_bin = path.extension() == ".bin";
  // Bare ids may begin with any two bytes, even with those of a byte-order mark.
  const bool may_be_ids =
      is_bin && headerless != nullptr && (header.starts_with("\xff\xfe") || header.starts_with("\xfe\xff"));
  if (!may_be_ids) reject_known_binary(path.string(), header);
  return is_bin ? inspect_headerless(input, headerless, magic) : inspect_text(input, header);
}

bool holds_token_ids(const std::filesystem::path& path) {
  const int32_t magic = header_word(read_header(InputFile(path)), 0);
  return path.extension() == ".bin" || magic == kGpt2Shard.magic || magic == kLlama3Shard.magic;
}

void add_to_checksum(Checksum& checksum, const TokenFile& file, bool whole) {
  constexpr int64_t kSampledChunks = 16;
  constexpr int64_t kChunkBytes = 1 << 20;
  const InputFile input(file.path);
  const int64_t body = file.bytes() - file.offset;
  checksum.update(&file.count, sizeof file.count);
  if (!whole && body > kSampledChunks * kSampledChunkBytes) {
    return add_sampled_chunks(checksum, input, file.offset, file.bytes(), kSampledChunks);
  }
  std::vector<char> chunk(std::min(body, kChunkBytes));
  for (int64_t at = file.offset; at < file.bytes(); at += kChunkBytes) {
    const int64_t bytes = std::min(kChunkBytes, file.bytes() - at);
    input.read(chunk.data(), at, bytes);
    checksum.update(chunk.data(), bytes);
  }
}

}  // namespace lathe
