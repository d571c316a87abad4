#include "data/shards/manifest.h"

#include <algorithm>
#include <map>

#include "data/shards/token_file.h"
#include "runtime/base/require.h"
#include "runtime/io/confine.h"
#include "runtime/io/json.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;

constexpr const char* kFormat = "lathe-dataset";
constexpr int64_t kVersion = 1;
constexpr int64_t kMaxManifestBytes = 256 << 20;
constexpr const char* kMakeAgain = "restore it, or prepare or fetch the data again";
constexpr const char* kRepairManifest =
    "restore it, or delete it and prepare or fetch the data again. If another program wrote it, move it away";

std::string file_name(const Json& value) {
  std::string name = value.get<std::string>();
  if (!is_file_name(name)) reject("{:.100} is not the name of a file in its folder", value.dump());
  return name;
}

int64_t count_at(const Json& object, const char* key, int64_t least = 0, int64_t most = int64_t{1} << 53) {
  const Json& value = object.at(key);
  if (!value.is_number_integer() || value < least || value > most) reject("{} is out of range", key);
  return value.get<int64_t>();
}

std::vector<ShardRecord> parse_shards(const Json& list) {
  std::vector<ShardRecord> shards;
  for (const Json& shard : list.get_ref<const Json::array_t&>()) {
    shards.push_back({file_name(shard.at("file")), count_at(shard, "tokens", 0, UINT32_MAX),
                      shard.at("checksum").get<std::string>(), shard.value("blocks", ""), shard.value("sha256", "")});
  }
  return shards;
}

DataManifest parse_manifest(const Json& root) {
  DataManifest manifest;
  manifest.source = root.value("source", "");
  const Json& tokenizer = root.at("tokenizer");
  manifest.tokenizer = file_name(tokenizer.at("name"));
  manifest.vocabulary = {count_at(tokenizer, "vocab_size", 1, 1 << 24), tokenizer.at("checksum").get<std::string>()};
  if (root.contains("documents")) manifest.documents = count_at(root, "documents");
  if (root.contains("text_bytes")) manifest.text_bytes = count_at(root, "text_bytes");
  manifest.train = parse_shards(root.at("train"));
  manifest.val = parse_shards(root.at("val"));
  return manifest;
}

OrderedJson to_json(const std::vector<ShardRecord>& shards) {
  OrderedJson list = OrderedJson::array();
  for (const ShardRecord& shard : shards) {
    list.push_back({{"file", shard.file}, {"tokens", shard.tokens}, {"checksum", shard.checksum}});
    if (!shard.sha256.empty()) list.back()["sha256"] = shard.sha256;
    if (!shard.chunk_checksums.empty()) list.back()["blocks"] = shard.chunk_checksums;
  }
  return list;
}

// A damaged manifest may lack the format's name, so other keys identify it too. Invalid JSON counts as ours.
bool is_another_programs(const std::string& text) {
  const auto has = [&](const char* word) { return text.find(word) != std::string::npos; };
  return !has(kFormat) && !(has("\"vocab_size\"") && has("\"checksum\"") && has("\"train\"")) && Json::accept(text);
}

}  // namespace

// Special tokens count by their position alone, as file formats spell them differently.
Vocabulary vocabulary_of(const Tokenizer& tokenizer, std::optional<int64_t> size) {
  const int64_t ids = std::min(size.value_or(tokenizer.vocab_size()), tokenizer.vocab_size());
  Checksum checksum;
  for (int32_t id = 0; id < ids; ++id) {
    const std::string bytes = tokenizer.token_bytes(id) > 0 ? tokenizer.decode(id) : "";
    const int64_t length = std::ssize(bytes);
    checksum.update(&length, sizeof length);
    checksum.update(bytes.data(), length);
  }
  return {ids, checksum.hex()};
}

std::string chunk_checksum(std::string_view chunk) {
  Checksum checksum;
  checksum.update(chunk.data(), std::ssize(chunk));
  return checksum.hex().substr(0, kChunkChecksumDigits);
}

ShardRecord record_shard(const fs::path& path) {
  const InputFile file(path);
  Checksum whole;
  std::string chunks;
  std::string chunk;
  for (int64_t at = 0; at < file.size(); at += kShardChunkBytes) {
    chunk.resize(std::min(kShardChunkBytes, file.size() - at));
    file.read(chunk.data(), at, std::ssize(chunk));
    whole.update(chunk.data(), std::ssize(chunk));
    if (file.size() > kShardChunkBytes) chunks += chunk_checksum(chunk);
  }
  return {path.filename(), inspect_token_file(path).count, whole.hex(), chunks};
}

int64_t total_tokens(const std::vector<ShardRecord>& shards) {
  int64_t tokens = 0;
  for (const ShardRecord& shard : shards) tokens += shard.tokens;
  return tokens;
}

std::string DataManifest::tokenizer_name() const {
  return tokenizer == kByteTokenizer ? tokenizer : (folder / tokenizer).string();
}

const ShardRecord* DataManifest::find(const std::string& file) const {
  for (const auto* shards : {&train, &val}) {
    const auto found = std::ranges::find(*shards, file, &ShardRecord::file);
    if (found != shards->end()) return &*found;
  }
  return nullptr;
}

std::optional<DataManifest> read_data_manifest(const fs::path& folder) {
  const fs::path path = folder / kDataManifestFile;
  std::error_code unreachable;
  if (!fs::exists(fs::symlink_status(path, unreachable)) || InputFile(path).size() > kMaxManifestBytes) {
    return std::nullopt;
  }
  const std::string text = read_file(path, kMaxManifestBytes);
  if (is_another_programs(text)) return std::nullopt;
  std::string problem;
  try {
    const Json root = parse_json(text);
    if (!root.is_object() || root.value("format", "") != kFormat) reject("its format is not {}", kFormat);
    const int64_t version = count_at(root, "version", 1);
    if (version <= kVersion) {
      DataManifest manifest = parse_manifest(root);
      manifest.folder = folder;
      return manifest;
    }
    problem = fmt::format("has version {}, and this lathe reads {}; use a newer lathe", version, kVersion);
  } catch (const Json::exception& error) {
    problem = fmt::format("is damaged ({:.200}); {}", error.what(), kRepairManifest);
  } catch (const InputError& error) {
    problem = fmt::format("is damaged ({:.200}); {}", error.what(), kRepairManifest);
  }
  reject("{} {}", path.string(), problem);
}

void write_data_manifest(const fs::path& folder, const DataManifest& manifest) {
  OrderedJson root = {{"format", kFormat}, {"version", kVersion}};
  if (!manifest.source.empty()) root["source"] = manifest.source;
  root["tokenizer"] = {{"name", manifest.tokenizer},
                       {"vocab_size", manifest.vocabulary.size},
                       {"checksum", manifest.vocabulary.checksum}};
  if (manifest.documents) root["documents"] = *manifest.documents;
  if (manifest.text_bytes) root["text_bytes"] = *manifest.text_bytes;
  root["train"] = to_json(manifest.train);
  root["val"] = to_json(manifest.val);
  write_file_atomically(folder / kDataManifestFile, root.dump(2) + "\n");
}

std::vector<DataManifest> manifests_of(const std::vector<fs::path>& files) {
  std::map<fs::path, std::optional<DataManifest>> by_folder;
  std::vector<DataManifest> manifests;
  const auto is_listed = [&](const fs::path& file) {
    const auto [entry, is_new] = by_folder.try_emplace(file.parent_path());
    std::optional<DataManifest>& manifest = entry->second;
    if (is_new) manifest = read_data_manifest(entry->first);
    const ShardRecord* record = manifest ? manifest->find(file.filename()) : nullptr;
    if (record == nullptr) return false;
    check_shard(file, *record, false);
    if (std::ranges::count(manifests, manifest->folder, &DataManifest::folder) == 0) manifests.push_back(*manifest);
    return true;
  };
  for (const fs::path& file : files) {
    if ((file.extension() == ".bin" && is_listed(file)) || !fs::is_symlink(file)) continue;
    if (const fs::path target = fs::weakly_canonical(file); target.extension() == ".bin") is_listed(target);
  }
  return manifests;
}

const ShardRecord* find_record(const std::vector<DataManifest>& manifests, const fs::path& file) {
  const auto find = [&](const fs::path& path) {
    const auto manifest = std::ranges::find(manifests, path.parent_path(), &DataManifest::folder);
    return manifest != manifests.end() ? manifest->find(path.filename()) : nullptr;
  };
  const ShardRecord* record = find(file);
  return record == nullptr && fs::is_symlink(file) ? find(fs::weakly_canonical(file)) : record;
}

void check_shard(const fs::path& path, const ShardRecord& record, bool whole) {
  if (const int64_t tokens = inspect_token_file(path).count; tokens != record.tokens) {
    reject("{} holds {} tokens, but the {} beside it says {}; {}", path.string(), tokens, kDataManifestFile,
           record.tokens, kMakeAgain);
  }
  if (whole && digest_file(path).checksum != record.checksum) reject_changed_shard(path);
}

void reject_changed_shard(const fs::path& path) {
  reject("{} has changed since the {} beside it was written; {}", path.string(), kDataManifestFile, kMakeAgain);
}

}  // namespace lathe
