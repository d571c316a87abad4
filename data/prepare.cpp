#include "data/prepare.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "data/bpe/trainer.h"
#include "data/shard_writer.h"
#include "data/staging_folder.h"
#include "data/text/encode.h"
#include "data/text/inputs.h"
#include "data/token_source.h"
#include "runtime/require.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTrainBpe = "bpe:";

void check_destination(const fs::path& folder, const PrepareOptions& options) {
  if (!fs::exists(folder)) return;
  const std::string out = options.out.string();
  if (fs::equivalent(folder, ".")) reject("--out: {} is the working directory; name a folder inside it", out);
  const std::optional<DataManifest> manifest = read_data_manifest(folder);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const bool is_ours = manifest && (name == kDataManifestFile || name == manifest->tokenizer ||
                                      name == kTokenizerConfigFile || manifest->find(name) != nullptr);
    if (!is_ours) reject("--out: {} holds {}, which is no part of a prepared data set; choose another", out, name);
  }
  if (manifest && !options.replace) {
    reject("--out: {} already holds a data set; choose another folder, or add --force to replace it", out);
  }
}

// Where each document starts among the ids. They are kept in a file, as there may be billions.
class DocumentStarts {
 public:
  explicit DocumentStarts(const fs::path& path) : path_(path), file_(path) {}

  void add(std::vector<int64_t> starts, int64_t offset) {
    for (int64_t& start : starts) start += offset;
    file_.write(starts.data(), std::ssize(starts) * kBytes);
    size_ += std::ssize(starts);
  }

  int64_t size() const { return size_; }

  int64_t nearest(int64_t position) const {
    const InputFile file(path_);
    const auto start_of = [&](int64_t document) {
      int64_t start = 0;
      file.read(&start, std::clamp<int64_t>(document, 0, size_ - 1) * kBytes, kBytes);
      return start;
    };
    int64_t next = 0;  // the first to start at or after the position
    for (int64_t end = size_; next < end;) {
      const int64_t middle = std::midpoint(next, end);
      if (start_of(middle) < position) {
        next = middle + 1;
      } else {
        end = middle;
      }
    }
    return start_of(next) - position < position - start_of(next - 1) ? start_of(next) : start_of(next - 1);
  }

 private:
  static constexpr int64_t kBytes = sizeof(int64_t);

  fs::path path_;
  OutputFile file_;
  int64_t size_ = 0;
};

class Preparation {
 public:
  Preparation(const PrepareOptions& options, const StagingFolder& staging, const DataProgress& progress)
      : options_(options),
        scratch_(staging.path()),
        folder_(scratch_ / "new"),
        progress_(progress),
        inputs_(find_text_inputs(options.inputs, {staging.path(), staging.destination()})) {}

  const fs::path& folder() const { return folder_; }

  DataManifest run() {
    tokenizer_ = options_.tokenizer.starts_with(kTrainBpe) ? train_tokenizer() : open_tokenizer();
    fs::create_directory(folder_);
    DataManifest manifest;
    manifest.tokenizer = options_.tokenizer == kByteTokenizer ? kByteTokenizer : kTokenizerFile;
    manifest.vocabulary = vocabulary_of(*tokenizer_);
    if (options_.tokenizer != kByteTokenizer) save_tokenizer(*tokenizer_, folder_);

    // How many tokens there are is known only at the end, so all go to the training shards first.
    ShardWriter train(folder_ / "train_", tokenizer_->vocab_size(), options_.shard_tokens);
    DocumentStarts starts(scratch_ / "document_starts");
    int64_t text_bytes = 0;
    const std::optional<int64_t> total = input_bytes();
    encode_documents(inputs_, options_.text, *tokenizer_, [&](const EncodedText& text) {
      starts.add(text.document_starts, train.size());
      train.write(text.ids);
      text_bytes += text.text_bytes;
      progress_("encoding", text.bytes_read, total);
    });
    if (text_bytes == 0) reject("the inputs hold no text; name files, or folders of files, that do");
    manifest.documents = starts.size();
    manifest.text_bytes = text_bytes;

    FileTokens tokens(train.finish(), tokenizer_->vocab_size());
    const int64_t cut = find_cut(tokens, starts);
    manifest.val = record(write_validation(tokens, cut));
    manifest.train = record(train.truncate(cut));
    write_data_manifest(folder_, manifest);
    return manifest;
  }

 private:
  std::optional<int64_t> input_bytes() const {
    int64_t total = 0;
    for (const TextInput& input : inputs_) {
      if (input.size < 0) return std::nullopt;
      total += input.size;
    }
    return total;
  }

  std::unique_ptr<Tokenizer> open_tokenizer() const {
    std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(options_.tokenizer);
    if (tokenizer->can_encode()) return tokenizer;
    reject("--tokenizer: {} can only decode; use a tokenizer.json, bpe:N or bytes", options_.tokenizer);
  }

  // Training reads the text once and encoding reads it again, which a pipe does not allow.
  void keep_copies_of_pipes() {
    int copies = 0;
    for (TextInput& input : inputs_) {
      if (input.size >= 0) continue;
      ByteStream pipe(input, false);
      input.path = scratch_ / fmt::format("input_{}", copies++);
      OutputFile copy(input.path);
      for (std::string_view block = pipe.next_block(); !block.empty(); block = pipe.next_block()) {
        copy.write(block.data(), std::ssize(block));
        progress_("copying " + input.name, pipe.bytes_read(), std::nullopt);
      }
      input.size = pipe.bytes_read();
    }
  }

  std::unique_ptr<Tokenizer> train_tokenizer() {
    const std::string_view digits = std::string_view(options_.tokenizer).substr(kTrainBpe.size());
    int64_t vocab_size = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), vocab_size);
    if (error != std::errc() || end != digits.data() + digits.size()) {
      reject("--tokenizer: {} does not end in the size of a vocabulary; write it as in bpe:8192", options_.tokenizer);
    }
    BpeTrainer trainer(vocab_size);
    keep_copies_of_pipes();
    const std::optional<int64_t> total = input_bytes();
    const std::unique_ptr<Tokenizer> cuts_anywhere = load_tokenizer(kByteTokenizer);
    PassageReader reader(inputs_, options_.text, *cuts_anywhere);
    while (const std::optional<Passage> passage = reader.next()) {
      for_each_part(*passage, options_.text, [&](const DocumentPart& part) {
        if (part.starts_document) trainer.end_document();
        trainer.add(part.text);
      });
      progress_("training the tokenizer", reader.bytes_read(), total);
    }
    return trainer.finish();
  }

  int64_t find_cut(TokenSource& tokens, const DocumentStarts& starts) const {
    if (options_.val_fraction == 0) return tokens.size();
    const int64_t held_out =
        std::max<int64_t>(1, std::llround(options_.val_fraction * static_cast<double>(tokens.size())));
    int64_t cut = tokens.size() - held_out;
    const int64_t start = starts.nearest(cut);
    if (start > 0 && 2 * std::abs(start - cut) <= held_out) return start;

    const auto is_within_character = [&] {
      std::array<int32_t, 1> id{};
      tokens.read(cut, id);
      return (static_cast<uint8_t>(tokenizer_->decode(id[0])[0]) & 0xc0U) == 0x80;
    };
    for (int steps = 0; steps < 3 && cut > 0 && is_within_character(); ++steps) --cut;
    if (cut > 0) return cut;
    reject("--val-fraction {} leaves none of the {} tokens for training; lower it, or add text", options_.val_fraction,
           tokens.size());
  }

  std::vector<fs::path> write_validation(TokenSource& tokens, int64_t cut) const {
    constexpr int64_t kChunk = 1 << 18;
    ShardWriter val(folder_ / "val_", tokenizer_->vocab_size(), options_.shard_tokens);
    std::vector<int32_t> chunk;
    for (int64_t first = cut; first < tokens.size(); first += kChunk) {
      chunk.resize(std::min(kChunk, tokens.size() - first));
      tokens.read(first, chunk);
      val.write(chunk);
    }
    return val.finish();
  }

  std::vector<ShardRecord> record(const std::vector<fs::path>& shards) const {
    int64_t total = 0;
    for (const fs::path& shard : shards) total += static_cast<int64_t>(fs::file_size(shard));
    std::vector<ShardRecord> records;
    int64_t done = 0;
    for (const fs::path& shard : shards) {
      records.push_back(record_shard(shard));
      done += static_cast<int64_t>(fs::file_size(shard));
      progress_("taking checksums", done, total);
    }
    return records;
  }

  const PrepareOptions& options_;
  fs::path scratch_;
  fs::path folder_;
  const DataProgress& progress_;
  std::vector<TextInput> inputs_;
  std::unique_ptr<Tokenizer> tokenizer_;
};

// The folder that is replaced goes into the staging folder, to be deleted with it.
void move_into_place(const fs::path& folder, const StagingFolder& staging) {
  const fs::path replaced = staging.path() / "replaced";
  const bool replaces = fs::exists(staging.destination());
  if (replaces) fs::rename(staging.destination(), replaced);
  try {
    publish(folder, staging.destination());
  } catch (const std::exception&) {
    if (replaces) fs::rename(replaced, staging.destination());
    throw;
  }
}

}  // namespace

DataManifest prepare_data(const PrepareOptions& options, const DataProgress& progress) {
  const StagingFolder staging(options.out, StagingFolder::Leftovers::discard);
  check_destination(staging.destination(), options);
  Preparation preparation(options, staging, progress);
  DataManifest manifest = preparation.run();
  check_destination(staging.destination(), options);  // hours may have passed
  move_into_place(preparation.folder(), staging);
  manifest.folder = options.out;
  return manifest;
}

}  // namespace lathe
