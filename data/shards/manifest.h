// manifest.json, which lists the data shards of a prepared or fetched data set and names their tokenizer.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer.h"

namespace lathe {

inline constexpr const char* kDataManifestFile = "manifest.json";

// Identifies the text of every id. Two tokenizers with the same vocabulary can share shards, whatever their file
// formats.
struct Vocabulary {
  int64_t size = 0;
  std::string checksum;

  bool operator==(const Vocabulary&) const = default;
};

// Of the tokenizer's first `size` ids; by default, of all.
Vocabulary vocabulary_of(const Tokenizer& tokenizer, std::optional<int64_t> size = std::nullopt);

// A shard is checked a chunk at a time, so that a run need not read all of it for its first sample.
inline constexpr int64_t kShardChunkBytes = 512 << 10;
inline constexpr int64_t kChunkChecksumDigits = 8;
std::string chunk_checksum(std::string_view chunk);

struct ShardRecord {
  std::string file;  // a name in the manifest's folder
  int64_t tokens = 0;
  std::string checksum;           // XXH3 of the whole file
  std::string chunk_checksums{};  // stored as "blocks", end to end. Empty for one chunk, and in release 0.1.0
  std::string sha256{};           // from the hub, if the download matched it
};

// Reads the whole shard.
ShardRecord record_shard(const std::filesystem::path& path);
int64_t total_tokens(const std::vector<ShardRecord>& shards);

struct DataManifest {
  std::filesystem::path folder;  // where it was read; not stored
  std::string source;            // a public set's name; empty for prepared text
  std::string tokenizer;         // "bytes", or a name in the folder
  Vocabulary vocabulary;
  std::optional<int64_t> documents;
  std::optional<int64_t> text_bytes;
  std::vector<ShardRecord> train;
  std::vector<ShardRecord> val;

  // For load_tokenizer().
  std::string tokenizer_name() const;
  const ShardRecord* find(const std::string& file) const;
};

// Absent if the folder has none, or another program's. Throws InputError for a damaged one and for a later version.
std::optional<DataManifest> read_data_manifest(const std::filesystem::path& folder);
void write_data_manifest(const std::filesystem::path& folder, const DataManifest& manifest);

// The manifests that list any of these files, each once. It looks beside each file, and beside a link's target.
// Throws InputError for a shard with another number of tokens than its manifest says.
std::vector<DataManifest> manifests_of(const std::vector<std::filesystem::path>& files);

// What one of those manifests says of the file, or nullptr.
const ShardRecord* find_record(const std::vector<DataManifest>& manifests, const std::filesystem::path& file);

// Throws InputError unless the shard holds as many tokens as recorded and, if `whole`, the same bytes.
void check_shard(const std::filesystem::path& path, const ShardRecord& record, bool whole);
[[noreturn]] void reject_changed_shard(const std::filesystem::path& path);

}  // namespace lathe
