// lathe data inspect: what a shard or a folder of shards holds.
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

#include "apps/commands/commands.h"
#include "apps/commands/data_display.h"
#include "data/paths.h"
#include "data/shards/token_file.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

std::string describe_header(const TokenFile& file) {
  const TokenFormat& format = *file.format;
  if (format.magic == 0) return format.name;
  return fmt::format("{}: magic number {}, version {}, uint{} ids", format.name, format.magic, format.version,
                     8 * format.token_bytes);
}

TokenFile inspect_file(const fs::path& path, const std::optional<std::string>& id_type) {
  try {
    return inspect_token_file(path, id_type ? headerless_format(*id_type) : nullptr);
  } catch (const InputError& error) {
    if (std::string_view(error.what()).find("data.headerless") == std::string_view::npos) throw;
    reject("{} (here, data.headerless is --headerless)", error.what());
  }
}

// By name. Loading one is slow, and the shards of a glob usually share it.
using Tokenizers = std::map<std::string, std::unique_ptr<Tokenizer>>;

std::string decode(const std::vector<int32_t>& ids, const std::string& name, Tokenizers& loaded) {
  std::unique_ptr<Tokenizer>& tokenizer = loaded[name];
  if (!tokenizer) tokenizer = load_tokenizer(name);
  std::string text;
  for (const int32_t id : ids) text += tokenizer->decode(id);
  return text;
}

std::string describe_file(const fs::path& path, const DataInspectOptions& options, Tokenizers& loaded) {
  const TokenFile file = inspect_file(path, options.headerless);
  const std::vector<DataManifest> manifests = manifests_of({path});
  if (options.verify) {
    if (manifests.empty()) reject("--verify: no manifest lists {}, so it has no checksum", path.string());
    check_shard(path, *find_record(manifests, path), true);
  }
  std::optional<std::string> tokenizer = options.tokenizer;
  if (!tokenizer && !manifests.empty()) tokenizer = manifests[0].tokenizer_name();
  if (file.format == &kText) {
    if (options.tokenizer) reject("--tokenizer is for token ids, and {} is text; remove it", path.string());
    tokenizer = kByteTokenizer;
  }

  std::string text = labelled("file", fmt::format("{} ({})", path.string(), format_bytes(file.bytes())));
  text += labelled("format", describe_header(file)) + labelled("tokens", std::to_string(file.count));
  std::vector<int32_t> ids(std::min(options.tokens, file.count));
  if (ids.empty()) return text;
  MappedTokens(file).read(0, ids, INT32_MAX);
  text += labelled("first ids", fmt::format("{}", fmt::join(ids, " ")));
  return text +
         labelled("decoded", tokenizer ? decode(ids, *tokenizer, loaded) : "no tokenizer is known; give --tokenizer");
}

}  // namespace

void data_inspect_command(const DataInspectOptions& options) {
  if (options.headerless && headerless_format(*options.headerless) == nullptr) {
    reject("--headerless = {} is not known; use uint16 or uint32", *options.headerless);
  }
  Tokenizers loaded;
  if (std::error_code unreachable; fs::is_directory(options.path, unreachable)) {
    const std::optional<DataManifest> set = read_data_manifest(options.path);
    if (!set) reject("{} is no prepared or fetched data set; name a shard in it", options.path);
    for (const auto* shards : {&set->train, &set->val}) {
      for (const ShardRecord& shard : *shards) check_shard(set->folder / shard.file, shard, options.verify);
    }
    print_text(describe_data_set(*set));
    if (!set->train.empty()) print_text("\n" + describe_file(set->folder / set->train[0].file, options, loaded));
  } else {
    const char* gap = "";
    for (const fs::path& path : expand_paths({options.path})) {
      print_text(std::exchange(gap, "\n") + describe_file(path, options, loaded));
    }
  }
  if (options.verify) print_line("the checksums agree with the manifest");
  require_output_written();
}

}  // namespace lathe
