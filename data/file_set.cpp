#include "data/file_set.h"

#include <algorithm>

#include "data/fetch/public_sets.h"
#include "data/manifest.h"
#include "data/paths.h"
#include "data/text/encode.h"
#include "data/text/inputs.h"
#include "data/watched_tokens.h"
#include "runtime/log.h"
#include "runtime/require.h"
#include "runtime/text.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

// Absent unless all are prepared or fetched folders.
std::optional<Paths> shards_in(const Paths& folders, bool for_validation) {
  Paths shards;
  for (const fs::path& folder : folders) {
    const std::optional<DataManifest> manifest = read_data_manifest(folder);
    if (!manifest) {
      const auto is_prepared = [](const fs::path& other) { return read_data_manifest(other).has_value(); };
      const auto prepared = std::ranges::find_if(folders, is_prepared);
      if (prepared == folders.end()) return std::nullopt;
      reject("one glob matches the data set {} and also {}, which is none; narrow it, or list the sets",
             prepared->string(), folder.string());
    }
    const std::vector<ShardRecord>& records = for_validation ? manifest->val : manifest->train;
    if (records.empty()) {
      reject("{} holds no {} shards; name other data, or prepare it with another --val-fraction", folder.string(),
             for_validation ? "validation" : "training");
    }
    for (const ShardRecord& record : records) shards.push_back(folder / record.file);
  }
  return shards;
}

// The shipped configurations name the folder in which `data fetch` puts a set.
void reject_unfetched(const std::string& pattern) {
  for (const std::string& name : public_set_names()) {
    const std::string folder = "datasets/" + name;
    std::error_code unreachable;
    if (!(pattern + "/").starts_with(folder + "/") || fs::exists(folder, unreachable)) continue;
    reject("no file matches '{}'; run `lathe data fetch {}` in {}, or give the set's path", pattern, name,
           fs::current_path().string());
  }
}

Vocabulary byte_vocabulary() { return vocabulary_of(*load_tokenizer(kByteTokenizer)); }

// The ids are those that `lathe data prepare` would write.
std::unique_ptr<TokenSource> encode_text(const Paths& paths, const FileSet& set, const Tokenizer& tokenizer,
                                         int64_t vocab_size) {
  constexpr int64_t kMuchText = 256 << 20;
  std::vector<TextInput> inputs;
  int64_t bytes = 0;
  for (const fs::path& path : paths) {
    if (holds_token_ids(path)) {
      reject("the files differ in format: {} (text) and {} (ids); use files of one format", paths[0].string(),
             path.string());
    }
    bytes += inputs.emplace_back(text_input(path)).size;
  }
  if (bytes > kMuchText) {
    warn(
        fmt::format("{}: each start encodes these {} of text, and keeps the ids in memory; `lathe data prepare` does "
                    "it once",
                    set.where, format_bytes(bytes)));
  }
  std::vector<int32_t> ids;
  encode_documents(inputs, {}, tokenizer,
                   [&](const EncodedText& text) { ids.insert(ids.end(), text.ids.begin(), text.ids.end()); });
  if (!ids.empty() && std::ranges::max(ids) >= vocab_size) {
    reject("its text has token {}, which is outside the vocabulary of {} ids; raise model.vocab_size to {}",
           std::ranges::max(ids), vocab_size, tokenizer.vocab_size());
  }
  return std::make_unique<EncodedTokens>(std::move(ids), std::ssize(paths));
}

void warn_of_unwanted_bytes(const FileTokens& text, const FileSet& set) {
  for (const TokenFile& file : text.files()) {
    const bool is_json_lines = file.path.extension() == ".jsonl";
    if (!is_json_lines && file.first_crlf_line == 0) continue;
    return warn(fmt::format("{}: {}:{}: {}", set.where, file.path.string(), is_json_lines ? 1 : file.first_crlf_line,
                            is_json_lines ? "is read as bytes, JSON and all; `lathe data prepare` takes out the text"
                                          : "ends in CR LF, which is two tokens; `lathe data prepare` drops the CR"));
  }
}

// A tokenizer may have more ids than the one that made the shards, such as special tokens that were added later.
void check_manifests(const std::vector<DataManifest>& manifests, const DataConfig& config, const Tokenizer* tokenizer) {
  for (const DataManifest& manifest : manifests) {
    if (tokenizer == nullptr) {
      if (manifest.vocabulary == manifests[0].vocabulary) continue;
      reject("{} and {} were made with different tokenizers; prepare them with the same one",
             manifests[0].folder.string(), manifest.folder.string());
    }
    if (vocabulary_of(*tokenizer, manifest.vocabulary.size) == manifest.vocabulary) continue;
    if (config.tokenizer == manifest.tokenizer_name()) {
      reject("{} is not the tokenizer that made the shards beside it; restore it, or prepare the data again",
             manifest.tokenizer_name());
    }
    reject(
        "its shards were made with the tokenizer {0} ({1} ids), but the run's is {2} ({3} ids); prepare all the data "
        "with one tokenizer, as with --tokenizer {2}. For a new run on this data alone, set data.tokenizer to null",
        manifest.tokenizer_name(), manifest.vocabulary.size, config.tokenizer.value_or(""), tokenizer->vocab_size());
  }
}

}  // namespace

Paths list_files(const FileSet& set) {
  Paths files;
  for (const std::string& pattern : set.patterns) {
    reject_unfetched(pattern);
    Paths matches = expand_to_files_and_folders(pattern);
    std::error_code unreachable;
    if (std::ranges::any_of(matches, [&](const fs::path& match) { return fs::is_directory(match, unreachable); })) {
      std::optional<Paths> shards = shards_in(matches, set.is_validation);
      matches = shards ? std::move(*shards) : expand_paths({pattern});
    }
    files.insert(files.end(), matches.begin(), matches.end());
  }
  return files;
}

OpenFileSet open_file_set(const FileSet& set, const DataConfig& config, const Tokenizer* tokenizer,
                          int64_t vocab_size) {
  const Paths paths = list_files(set);
  const std::vector<DataManifest> manifests = manifests_of(paths);
  check_manifests(manifests, config, tokenizer);

  // A validation set is read at once, and a training set throughout the run.
  const auto watched = [&](std::unique_ptr<FileTokens> files) -> std::unique_ptr<TokenSource> {
    if (set.is_validation) return files;
    return std::make_unique<WatchedTokens>(std::move(files), manifests);
  };
  OpenFileSet opened;
  std::optional<Vocabulary> vocabulary;
  if (tokenizer != nullptr) vocabulary = vocabulary_of(*tokenizer);
  if (holds_token_ids(paths.front())) {
    opened.source = watched(std::make_unique<FileTokens>(paths, vocab_size, config.headerless));
    if (!manifests.empty()) opened.own_tokenizer = manifests[0].tokenizer_name();
    if (!manifests.empty() && !vocabulary) vocabulary = manifests[0].vocabulary;
  } else if (tokenizer == nullptr || vocabulary == byte_vocabulary()) {
    auto text = std::make_unique<FileTokens>(paths, vocab_size, config.headerless);
    warn_of_unwanted_bytes(*text, set);
    opened = {watched(std::move(text)), kByteTokenizer};
    vocabulary = byte_vocabulary();
  } else if (tokenizer->can_encode()) {
    opened.source = encode_text(paths, set, *tokenizer, vocab_size);
  } else {
    reject(
        "{} is text, which the tokenizer {} cannot encode; use token shards, or set data.tokenizer to bytes or to a "
        "tokenizer.json",
        paths.front().string(), config.tokenizer.value_or(""));
  }
  if (vocabulary) opened.source->set_vocabulary(vocabulary->checksum);
  return opened;
}

}  // namespace lathe
