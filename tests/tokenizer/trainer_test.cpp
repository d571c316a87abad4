#include "data/bpe/trainer.h"

#include <gtest/gtest.h>

#include <random>

#include "tests/support/compare.h"
#include "tests/tokenizer/recorded.h"

namespace lathe {
namespace {

std::unique_ptr<Tokenizer> trained(int64_t vocab_size, std::string_view text, size_t piece = 1 << 30,
                                   int64_t max_word_bytes = 1 << 20) {
  BpeTrainer trainer(vocab_size, max_word_bytes);
  for (size_t at = 0; at < text.size(); at += piece) trainer.add(text.substr(at, piece));
  return trainer.finish();
}

// Every tenth word is "lathe", and the others hardly ever recur.
std::string mostly_rare_words(size_t bytes) {
  std::mt19937 random(1);
  std::string text;
  for (int word = 0; text.size() < bytes; ++word) {
    text.append(" ").append(word % 10 == 0 ? "lathe" : std::to_string(random()));
  }
  return text;
}

TEST(BpeTrainer, LearnsTheMergesOfTheTokenizersLibrary) {
  const nlohmann::json training = recorded("cases")["training"];
  const int64_t vocab_size = 257 + std::ssize(training["merges"]);
  const auto tokenizer = trained(vocab_size, training["text"].get<std::string>());
  EXPECT_EQ(nlohmann::json::parse(tokenizer->json().value())["model"]["merges"], training["merges"]);
  EXPECT_EQ(tokenizer->vocab_size(), vocab_size);
  EXPECT_EQ(tokenizer->document_start(), vocab_size - 1);
  EXPECT_EQ(tokenizer->decode(tokenizer->document_start()), "<|endoftext|>");
}

TEST(BpeTrainer, ThePiecesDoNotMatterEvenWhenWordsAreForgotten) {
  const std::string text = mostly_rare_words(1'200'000);
  const auto whole = trained(400, text, text.size(), 20'000);
  EXPECT_EQ(trained(400, text, 7, 20'000)->json(), whole->json());
  EXPECT_EQ(whole->encode(" lathe").size(), 1);
}

TEST(BpeTrainer, KeepsNoMoreWordsThanAllowed) {
  // Words of 2000 bytes in all cannot yield 2000 merges.
  const std::string text = mostly_rare_words(50'000);
  EXPECT_EQ(trained(2257, text)->vocab_size(), 2257);
  EXPECT_TRUE(mentions(input_error_of([&] { trained(2257, text, text.size(), 2000); }), {"too small"}));
}

TEST(BpeTrainer, NoPairSpansTwoDocuments) {
  BpeTrainer trainer(258);
  for (const char* document : {"a", "b", "a", "b", "cd"}) {
    trainer.add(document);
    trainer.end_document();
  }
  EXPECT_EQ(trainer.finish()->decode(256), "cd");
}

TEST(BpeTrainer, AnEndlessWordIsCountedInParts) {
  const auto tokenizer = trained(265, std::string(3 << 20, 'a'));
  EXPECT_EQ(document_ids(*tokenizer, std::string(2560, 'a')), Ids(10, 263));  // 8 doublings make 256 bytes
}

TEST(BpeTrainer, SaysWhichSizesAreWithinReach) {
  EXPECT_TRUE(mentions(input_error_of([] { trained(300, "abc"); }), {"too small", "300", "at most 259"}));
  EXPECT_EQ(trained(259, "abc")->encode("abc"), Ids{257});
  EXPECT_EQ(trained(257, "")->vocab_size(), 257);
  EXPECT_TRUE(mentions(input_error_of([] { trained(256, "abc"); }), {"256", "from 257"}));
}

}  // namespace
}  // namespace lathe
