#include "apps/train/document_mask.h"

#include <algorithm>
#include <vector>

#include "runtime/base/integer.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

// Far longer than any book.
constexpr int64_t kSearchedTokens = 1 << 24;

// A format names a width of ids, and not a tokenizer. So the vocabulary must be the usual one, padded at most.
std::optional<int32_t> usual_end_of_text(const SourceInfo& data, int64_t vocab_size) {
  for (const TokenFormat& format : {kGpt2Shard, kLlama3Shard, kHeaderless16, kHeaderless32}) {
    const bool fits = vocab_size >= format.vocab_size && vocab_size <= round_up(format.vocab_size, 1024);
    if (data.format == format.name && fits) return format.document_start;
  }
  return std::nullopt;
}

// Of the source's `size` tokens from `first` on.
void require_token(TokenSource& source, int64_t first, int64_t size, int32_t id, const FileSet& files) {
  constexpr int64_t kChunk = 1 << 16;
  const int64_t searched = std::min(size, kSearchedTokens);
  std::vector<int32_t> chunk;
  for (int64_t at = 0; at < searched; at += kChunk) {
    chunk.resize(std::min(kChunk, searched - at));
    source.read(first + at, chunk);
    if (std::ranges::find(chunk, id) != chunk.end()) return;
  }
  reject(
      "{} does not have the end-of-text token {} in its first {} tokens, so train.document_mask would find no "
      "documents; give the id that separates them in train.end_of_text, or set train.document_mask=false",
      files.where, id, searched);
}

}  // namespace

std::optional<int32_t> find_end_of_text(const RunConfig& config, const SourceInfo& data) {
  if (!config.train.document_mask) return std::nullopt;
  if (config.train.end_of_text) return static_cast<int32_t>(*config.train.end_of_text);
  const std::string where = config.where("train.document_mask");
  if (const std::unique_ptr<Tokenizer> tokenizer = open_tokenizer(config.data)) {
    if (tokenizer->has_end_of_text()) return tokenizer->document_start();
    reject(
        "{} needs an end-of-text token, and the tokenizer {} has none; use one that has, such as that of `lathe data "
        "prepare --tokenizer bpe:N`, or give the id that separates the documents in train.end_of_text",
        where, config.data.tokenizer.value_or(""));
  }
  if (const std::optional<int32_t> usual = usual_end_of_text(data, config.model.vocab_size)) return usual;
  reject(
      "{} needs an end-of-text token, and none is known for this data ({}, {} ids); name its tokenizer in "
      "data.tokenizer, or give the id that separates the documents in train.end_of_text",
      where, data.format, config.model.vocab_size);
}

void settle_end_of_text(RunConfig& config, const TrainingSet& training) {
  TokenSource& source = *training.source;
  const std::optional<int32_t> id = find_end_of_text(config, source.info());
  if (!id) return;
  if (training.parts.empty()) require_token(source, 0, source.size(), *id, config.data.train);
  for (size_t i = 0; i < training.parts.size(); ++i) {
    const int64_t first = training.order.mixture[i].first_sample * training.order.seq_len;
    require_token(source, first, training.parts[i].info.tokens, *id, training.parts[i].files);
  }
  config.train.end_of_text = *id;
  config.resolved.find("train")->set("end_of_text", ConfigNode::scalar(std::to_string(*id)));
}

}  // namespace lathe
