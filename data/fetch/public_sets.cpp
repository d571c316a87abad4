#include "data/fetch/public_sets.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "data/staging_folder.h"
#include "data/token_file.h"
#include "runtime/log.h"
#include "runtime/require.h"
#include "runtime/text.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

struct PublicSet {
  const char* name;
  const char* repository;
  const char* prefix;
  int64_t shards;  // for training; where there are several they count from 1, after the validation shard

  std::string file(const char* split, int64_t number) const {
    return shards == 1 ? fmt::format("{}_{}.bin", prefix, split)
                       : fmt::format("{}_{}_{:06}.bin", prefix, split, number);
  }
};

constexpr const char* kStarterPack = "datasets/karpathy/llmc-starter-pack";
constexpr const char* kGpt2Repository = "openai-community/gpt2";
constexpr const char* kDecodingTokenizer = "gpt2_tokenizer.bin";

constexpr std::array kSets = {
    PublicSet{"tinyshakespeare", kStarterPack, "tiny_shakespeare", 1},
    PublicSet{"fineweb10b", "datasets/kjj0/fineweb10B-gpt2", "fineweb", 103},
    PublicSet{"fineweb100b", "datasets/chrisdryden/FineWebTokenizedGPT2", "fineweb", 1028},
    PublicSet{"fineweb-edu", "datasets/karpathy/fineweb-edu-100B-gpt2-token-shards", "edu_fineweb", 1001},
};

const PublicSet& find_set(const FetchOptions& options) {
  const auto* set = std::ranges::find(kSets, options.name, &PublicSet::name);
  if (set == kSets.end()) {
    const std::string nearest = nearest_word(options.name, public_set_names());
    reject("there is no data set '{}'{}; use {}", options.name,
           nearest.empty() ? "" : " (did you mean " + nearest + "?)", join_words(public_set_names(), "or"));
  }
  if (options.shards > set->shards) {
    reject("--shards = {} is more than the {} that {} has for training; lower it", *options.shards, set->shards,
           set->name);
  }
  return *set;
}

void require_gpt2_shard(const fs::path& path) {
  const TokenFile file = inspect_token_file(path);
  if (file.format != &kGpt2Shard || file.count == 0) {
    reject("{} is a {} of {} tokens, and should be a {} with some", path.string(), file.format->name, file.count,
           kGpt2Shard.name);
  }
}

class Fetch {
 public:
  Fetch(const FetchOptions& options, const DataProgress& progress)
      : options_(options),
        set_(find_set(options)),
        progress_(progress),
        staging_(options.out, StagingFolder::Leftovers::keep),
        out_(staging_.destination()),
        earlier_(read_data_manifest(out_)) {}

  DataManifest run() {
    const bool has_foreign_files = fs::exists(out_ / kDataManifestFile) || fs::exists(out_ / kTokenizerFile);
    if (earlier_ ? earlier_->source != set_.name : has_foreign_files) {
      reject("--out: {} holds other data than {}; choose another folder", options_.out.string(), set_.name);
    }
    // Shards that an earlier call fetched stay in the set.
    const int64_t shards =
        std::clamp(earlier_ ? std::ssize(earlier_->train) : 0, options_.shards.value_or(set_.shards), set_.shards);
    warn_if_short_of_space(shards);

    DataManifest manifest;
    manifest.source = set_.name;
    manifest.tokenizer =
        earlier_ && earlier_->tokenizer == kDecodingTokenizer ? obtain_decoding_tokenizer() : obtain_tokenizer();
    manifest.vocabulary = vocabulary_of(*load_tokenizer(place_of(manifest.tokenizer)));
    manifest.val.push_back(obtain_shard(set_.file("val", 0), "validation shard"));
    for (int64_t number = 1; number <= shards; ++number) {
      manifest.train.push_back(obtain_shard(set_.file("train", number), fmt::format("shard {}/{}", number, shards)));
    }

    // The manifest goes first: shards that it lists and that are missing are noticed, but not the other way round.
    fs::create_directories(out_);
    write_data_manifest(out_, manifest);
    for (const std::string& file : arrived_) publish(staged(file), out_ / file);
    manifest.folder = options_.out;
    return manifest;
  }

 private:
  // Two of the sets use the same names for different files.
  fs::path staged(const std::string& file) const { return staging_.path() / fmt::format("{}.{}", set_.name, file); }
  fs::path place_of(const std::string& file) const { return fs::exists(out_ / file) ? out_ / file : staged(file); }

  void warn_if_short_of_space(int64_t shards) const {
    constexpr int64_t kFullShardBytes = 200'000'000;
    int64_t needed = 0;
    for (int64_t number = 2; number <= shards; ++number) {  // one may be short
      if (!fs::exists(place_of(set_.file("train", number)))) needed += kFullShardBytes;
    }
    const auto available = static_cast<int64_t>(fs::space(staging_.path()).available);
    if (needed <= available) return;
    warn(fmt::format("this takes about {}, and the disk has {} free; --shards N fetches a part", format_bytes(needed),
                     format_bytes(available)));
  }

  // A download that fails its check is deleted, so that the next call starts it afresh.
  template <class Check>
  void obtain(const char* repository, const std::string& file, const std::string& activity, const Check& check) {
    if (fs::exists(out_ / file)) {
      try {
        check(out_ / file);
        return;
      } catch (const InputError& error) {
        reject("{} (delete it, and this command fetches it anew)", error.what());
      }
    }
    if (!fs::exists(staged(file))) {
      download(fmt::format("{}/{}/resolve/main/{}", options_.endpoint, repository, file), staged(file), options_.retry,
               [&](int64_t done, std::optional<int64_t> total) { progress_(activity, done, total); });
    }
    try {
      check(staged(file));
    } catch (const InputError& error) {
      fs::remove(staged(file));
      throw std::runtime_error(
          fmt::format("the server sent a wrong {}, which is now deleted; check HF_ENDPOINT and any "
                      "proxy\n  {}",
                      file, error.what()));
    }
    arrived_.push_back(file);
  }

  std::string obtain_tokenizer() {
    try {
      obtain(kGpt2Repository, kTokenizerFile, "tokenizer", load_tokenizer);
      return kTokenizerFile;
    } catch (const NotFound&) {  // a mirror may hold data sets alone
      warn(fmt::format("the server has no {} in {}, so trying llm.c's {}, which decodes but cannot encode",
                       kTokenizerFile, kGpt2Repository, kDecodingTokenizer));
    }
    return obtain_decoding_tokenizer();
  }

  std::string obtain_decoding_tokenizer() {
    obtain(kStarterPack, kDecodingTokenizer, "tokenizer", load_tokenizer);
    return kDecodingTokenizer;
  }

  ShardRecord obtain_shard(const std::string& file, const std::string& activity) {
    const ShardRecord* known = earlier_ && fs::exists(out_ / file) ? earlier_->find(file) : nullptr;
    if (known == nullptr && fs::exists(out_ / file) && !std::exchange(has_adopted_, true)) {
      warn(fmt::format("{} is already there, so it and any others are taken to be {}'s", (options_.out / file).string(),
                       set_.name));
    }
    obtain(set_.repository, file, activity, [&](const fs::path& path) {
      require_gpt2_shard(path);
      if (known != nullptr) check_shard(path, *known, false);
    });
    ShardRecord record = known != nullptr ? *known : record_shard(place_of(file));
    record.file = file;
    const auto bytes = static_cast<int64_t>(fs::file_size(place_of(file)));
    progress_(activity, bytes, bytes);
    return record;
  }

  const FetchOptions& options_;
  const PublicSet& set_;
  const DataProgress& progress_;
  StagingFolder staging_;
  fs::path out_;
  std::optional<DataManifest> earlier_;
  std::vector<std::string> arrived_;
  bool has_adopted_ = false;
};

}  // namespace

std::vector<std::string> public_set_names() {
  std::vector<std::string> names(kSets.size());
  std::ranges::transform(kSets, names.begin(), &PublicSet::name);
  return names;
}

std::string hub_endpoint() {
  const char* given = std::getenv("HF_ENDPOINT");
  std::string endpoint = given != nullptr && *given != '\0' ? given : "https://huggingface.co";
  if (!endpoint.starts_with("http://") && !endpoint.starts_with("https://")) {
    reject("HF_ENDPOINT does not start with https:// or http://; correct it, or unset it");
  }
  return endpoint.erase(endpoint.find_last_not_of('/') + 1);
}

DataManifest fetch_public_set(const FetchOptions& options, const DataProgress& progress) {
  return Fetch(options, progress).run();
}

}  // namespace lathe
