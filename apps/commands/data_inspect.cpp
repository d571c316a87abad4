// lathe data inspect: what a shard or a folder of shards holds.
#include <fmt/ranges.h>

#include <algorithm>

#include "apps/commands/command.h"
#include "apps/commands/data_display.h"
#include "apps/train/log/summary.h"
#include "data/paths.h"
#include "data/shards/token_file.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

void print_text(const std::string& text) { print_raw(SafeText().feed(text)); }

std::string describe_header(const TokenFile& file) {
  const TokenFormat& format = *file.format;
  if (format.magic == 0) return format.name;
  return fmt::format("{}: magic number {}, version {}, uint{} ids", format.name, format.magic, format.version,
                     8 * format.token_bytes);
}

class InspectCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.positional("PATH", path_, "A shard, a glob of shards, or a prepared or fetched folder");
    arguments.option("--tokens", tokens_, between(0, 1e6), "How many of the first tokens to show");
    arguments.option("--tokenizer", tokenizer_, "To decode with; by default, the one beside the shard");
    arguments.option("--headerless", id_type_, "uint16 or uint32, for a .bin file without a header, such as nanoGPT's");
    arguments.flag("--verify", verify_, "Read every byte, and compare with the manifest's checksums");
  }

  void run() override {
    headerless_ = id_type_ ? headerless_format(*id_type_) : nullptr;
    if (id_type_ && headerless_ == nullptr) reject("--headerless = {} is not known; use uint16 or uint32", *id_type_);
    std::error_code unreachable;
    if (fs::is_directory(path_, unreachable)) {
      show_folder();
    } else {
      for (const fs::path& path : expand_paths({path_})) show_file(path);
    }
    if (verify_) print_line("the checksums agree with the manifest");
    require_output_written();
  }

 private:
  void show_folder() {
    const std::optional<DataManifest> manifest = read_data_manifest(path_);
    if (!manifest) reject("{} is no prepared or fetched data set; name a shard in it", path_);
    for (const auto* shards : {&manifest->train, &manifest->val}) {
      for (const ShardRecord& shard : *shards) check_shard(manifest->folder / shard.file, shard, verify_);
    }
    print_text(describe_data_set(*manifest));
    has_printed_ = true;
    if (!manifest->train.empty()) show_file(manifest->folder / manifest->train[0].file);
  }

  void show_file(const fs::path& path) {
    const TokenFile file = inspect_file(path);
    const std::vector<DataManifest> manifests = manifests_of({path});
    if (verify_) {
      if (manifests.empty()) reject("--verify: no manifest lists {}, so it has no checksum", path.string());
      check_shard(path, *find_record(manifests, path), true);
    }
    std::optional<std::string> tokenizer = tokenizer_;
    if (!tokenizer && !manifests.empty()) tokenizer = manifests[0].tokenizer_name();
    if (file.format == &kText) {
      if (tokenizer_) reject("--tokenizer is for token ids, and {} is text; remove it", path.string());
      tokenizer = kByteTokenizer;
    }

    std::vector<int32_t> ids(std::min(tokens_, file.count));
    if (!ids.empty()) MappedTokens(file).read(0, ids, INT32_MAX);
    std::string text = std::exchange(has_printed_, true) ? "\n" : "";
    text += labelled("file", fmt::format("{} ({})", path.string(), format_bytes(file.bytes())));
    text += labelled("format", describe_header(file)) + labelled("tokens", std::to_string(file.count));
    if (!ids.empty()) {
      text += labelled("first ids", fmt::format("{}", fmt::join(ids, " ")));
      text += labelled("decoded", tokenizer ? decode(*tokenizer, ids) : "no tokenizer is known; give --tokenizer");
    }
    print_text(text);
  }

  TokenFile inspect_file(const fs::path& path) const {
    try {
      return inspect_token_file(path, headerless_);
    } catch (const InputError& error) {
      if (std::string_view(error.what()).find("data.headerless") == std::string_view::npos) throw;
      reject("{} (here, data.headerless is --headerless)", error.what());
    }
  }

  std::string decode(const std::string& name, const std::vector<int32_t>& ids) {
    if (name != loaded_name_) loaded_ = load_tokenizer(name);
    loaded_name_ = name;
    std::string text;
    for (const int32_t id : ids) text += loaded_->decode(id);
    return text;
  }

  std::string path_;
  int64_t tokens_ = 64;
  std::optional<std::string> tokenizer_;
  std::optional<std::string> id_type_;
  bool verify_ = false;

  const TokenFormat* headerless_ = nullptr;
  std::optional<std::string> loaded_name_;
  std::unique_ptr<Tokenizer> loaded_;
  bool has_printed_ = false;
};

}  // namespace

std::unique_ptr<Command> make_data_inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace lathe
