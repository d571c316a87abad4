// Learns a byte-level BPE tokenizer in GPT-2's style from a stream of text.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/bpe/pre_tokenizer.h"
#include "data/bpe/word_index.h"
#include "data/tokenizer.h"

namespace lathe {

// Keeps counts of words, never the text. The result depends on the documents and their order alone, and not on how
// they were cut into chunks. For one thread at a time.
class BpeTrainer {
 public:
  // The 256 bytes and the end-of-text token.
  static constexpr int64_t kMinVocabSize = 257;
  static constexpr int64_t kMaxVocabSize = 1 << 20;

  // Throws InputError for a vocab_size outside these limits. Whenever the distinct words come to `max_word_bytes`, the
  // rarest are forgotten, which bounds the memory.
  explicit BpeTrainer(int64_t vocab_size, int64_t max_word_bytes = 16 << 20);

  // The next chunk of the current document, which may be cut anywhere, even within a character.
  void add(std::string_view text);
  void end_document();

  // Ends the current document and returns a tokenizer with exactly vocab_size ids, of which the last is <|endoftext|>.
  // Throws InputError, with the largest size that would do, if the text is too small to yield that many.
  std::unique_ptr<Tokenizer> finish();

 private:
  void count_words(std::string_view text);
  void count(std::string_view word);
  void forget_rare_words();

  int64_t vocab_size_;
  int64_t max_word_bytes_;
  bpe::PreTokenizer pre_tokenizer_{{{bpe::SplitStep::Kind::gpt2}}};
  std::string chunk_;
  bpe::WordIndex words_;
  std::vector<int64_t> counts_;  // by index in words_
};

}  // namespace lathe
