#include "apps/train/start/tokenizer_match.h"

#include <algorithm>
#include <random>

#include "apps/train/config_file.h"
#include "apps/train/run_folder.h"
#include "data/dataset.h"
#include "data/shards/file_set.h"
#include "data/shards/manifest.h"
#include "data/tokenizer.h"
#include "model/hugging_face/import.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// Compares the ids that both have, since one may have added tokens. Equal vocabularies may still split or merge text
// differently, so both also encode a text made of their tokens.
bool give_same_ids(const Tokenizer& one, const Tokenizer& other) {
  const int64_t shared = std::min(one.vocab_size(), other.vocab_size());
  if (vocabulary_of(one, shared) != vocabulary_of(other, shared)) return false;
  if (!one.can_encode() || !other.can_encode() || one.json() == other.json()) return true;
  std::minstd_rand random(shared);
  std::vector<int32_t> ours, theirs;
  for (int document = 0; document < 256; ++document) {
    // Llama-2's tokenizer is saved in two ways, which differ on a text that starts with a space.
    std::string text = "a";
    for (int i = 0; i < 1024; ++i) {
      const auto id = static_cast<int32_t>(random() % shared);
      if (one.token_bytes(id) > 0) text += one.decode(id);
    }
    one.encode_document(text, ours);
    other.encode_document(text, theirs);
  }
  return ours == theirs;
}

std::unique_ptr<Tokenizer> load_if_possible(const std::string& name) {
  try {
    return load_tokenizer(name);
  } catch (const InputError&) {
    return nullptr;
  }
}

fs::path folder_of(const Checkpoint* checkpoint, const RunConfig& config) {
  return checkpoint != nullptr ? checkpoint->folder() : fs::path(*config.init_from);
}

// Empty if the weights do not say. Reads nothing in a checkpoint's folder, which a trainer may have pruned by now.
std::string tokenizer_of(const Checkpoint* checkpoint, const RunConfig& config) {
  const fs::path weights = folder_of(checkpoint, config);
  if (checkpoint == nullptr) return fs::exists(weights / kTokenizerFile) ? weights : "";
  if (const std::optional<fs::path> kept = RunFolder(run_folder_of(weights)).kept_tokenizer()) return *kept;
  const ConfigNode stored =
      flatten_config(parse_yaml(checkpoint->run().config_yaml, checkpoint->config_path()))["data.tokenizer"];
  return stored.kind == ConfigNode::Kind::scalar ? stored.text : "";
}

class Match {
 public:
  Match(const Checkpoint* checkpoint, const RunConfig& config)
      : weights_(folder_of(checkpoint, config)),
        config_(config),
        is_run_(checkpoint != nullptr),
        // A tokenizer that lathe took from the data has no origin.
        is_named_(config.data.tokenizer && !flatten_config(config.resolved)["data.tokenizer"].origin.empty()),
        name_(tokenizer_of(checkpoint, config)),
        own_(name_.empty() ? nullptr : load_if_possible(name_)) {}

  void check_configured(const std::string& name) const {
    if (name == name_) return;
    const std::string what =
        fmt::format("{} {} {}", config_.where("data.tokenizer"), is_named_ ? "=" : "would be", name);
    const std::unique_ptr<Tokenizer> given = open_tokenizer(config_.data);
    if (own_ && (given->vocab_size() < own_->vocab_size() || !give_same_ids(*own_, *given))) refuse(what);
    // `bytes` is often only inherited from another configuration, so it is not trusted for a pretrained model.
    if (!own_ && !is_run_ && (!name_.empty() || (name == kByteTokenizer && !fits_bytes()))) refuse(what);
  }

  void check(const FileSet& set) const {
    const std::vector<fs::path> files = list_files(set);
    if (!holds_token_ids(files.front())) return check_text(set);
    const std::vector<DataManifest> manifests = manifests_of(files);
    for (const DataManifest& manifest : manifests) check_prepared(set, manifest);
    if (!manifests.empty() || !own_) return;
    if (own_->vocab_size() > 1 << 16 &&
        inspect_token_file(files.front(), config_.data.headerless).format->token_bytes == 2) {
      refuse(fmt::format("{} has ids of 16 bits, from a tokenizer of at most 65536", set.where));
    }
    if (!config_.data.tokenizer) refuse(set.where + " has ids from a tokenizer that is not named");
  }

 private:
  bool fits_bytes() const { return config_.model.vocab_size <= kText.vocab_size; }

  void check_text(const FileSet& set) const {
    if (config_.data.tokenizer.value_or(kByteTokenizer) != kByteTokenizer) return;
    if (own_ ? !config_.data.tokenizer : !fits_bytes() || is_unreadable()) {
      refuse(set.where + " is text, which would be read as bytes");
    }
  }

  void check_prepared(const FileSet& set, const DataManifest& manifest) const {
    const std::string what = fmt::format("{} was made with {}", set.where, manifest.tokenizer_name());
    if (own_) {
      const std::unique_ptr<Tokenizer> maker = load_if_possible(manifest.tokenizer_name());
      if (maker && !give_same_ids(*own_, *maker)) refuse(what);
    } else if (is_unreadable() || (!is_named_ && manifest.vocabulary.size != config_.model.vocab_size)) {
      refuse(what);
    }
  }

  // The model has a tokenizer, but lathe cannot read it.
  bool is_unreadable() const { return !is_run_ && !name_.empty() && !own_; }

  [[noreturn]] void refuse(const std::string& what) const {
    if (own_) {
      reject(
          "{}, but the weights in {} were trained with the tokenizer {}, and would take other ids for other text; set "
          "data.tokenizer={}, and give text, or shards made with it",
          what, weights_, name_, name_);
    }
    if (is_unreadable()) {
      reject(
          "{}, but lathe cannot encode text with the tokenizer in {}; give token shards made with it, and set "
          "data.tokenizer to null",
          what, weights_);
    }
    reject(
        "{}, but the model in {} has {} ids and comes without its tokenizer; give the one that it was trained with, as "
        "data.tokenizer=PATH",
        what, weights_, config_.model.vocab_size);
  }

  std::string weights_;
  const RunConfig& config_;
  bool is_run_;
  bool is_named_;
  std::string name_;
  std::unique_ptr<Tokenizer> own_;
};

}  // namespace

void require_own_tokenizer(const Checkpoint* checkpoint, const RunConfig& config, const std::vector<FileSet>& sets) {
  const std::string own = tokenizer_of(checkpoint, config);
  if (sets.empty() && config.data.tokenizer.value_or(own) == own) return;
  const Match match(checkpoint, config);
  if (config.data.tokenizer) match.check_configured(*config.data.tokenizer);
  for (const FileSet& set : sets) match.check(set);
}

}  // namespace lathe
