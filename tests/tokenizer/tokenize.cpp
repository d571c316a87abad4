// The tokenizer alone, for bench/tokenize_check.py and bench/tokenize_speed.py.
//
//   lathe_tokenize document|prompt|stream TOKENIZER TEXTS IDS   writes the texts' ids, and prints the seconds taken
//   lathe_tokenize train N TEXTS FOLDER                         saves a tokenizer of N ids, and prints the same
//
// TEXTS holds texts, each ended by the byte FF. IDS gets int32 ids, with -1 after each text's. OMP_NUM_THREADS applies.
#include <chrono>
#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "data/bpe/trainer.h"
#include "data/tokenizer.h"
#include "runtime/io/file.h"
#include "tests/tokenizer/streaming.h"

namespace lathe {
namespace {

template <class Work>
void print_seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  std::printf("%.6f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

void train(int64_t vocab_size, const std::vector<std::string_view>& texts, const std::string& folder) {
  print_seconds([&] {
    BpeTrainer trainer(vocab_size);
    for (const std::string_view text : texts) {
      trainer.add(text);
      trainer.end_document();
    }
    save_tokenizer(*trainer.finish(), folder);
  });
}

void encode(const std::string& mode, const Tokenizer& tokenizer, const std::vector<std::string_view>& texts,
            const std::string& path) {
  std::vector<std::vector<int32_t>> ids(texts.size());
  print_seconds([&] {
#pragma omp parallel for schedule(dynamic)
    for (size_t i = 0; i < texts.size(); ++i) {
      if (mode == "document") tokenizer.encode_document(texts[i], ids[i]);
      if (mode == "prompt") ids[i] = tokenizer.encode(texts[i]);
      if (mode == "stream") ids[i] = encode_streaming(tokenizer, texts[i], 3).ids;
      ids[i].push_back(-1);
    }
  });
  OutputFile file(path);
  for (const std::vector<int32_t>& some : ids) file.write(some.data(), 4 * std::ssize(some));
  file.finish();
}

void run(const std::string& mode, const std::string& tokenizer, const std::string& input, const std::string& output) {
  const std::string content = read_file(input, INT64_MAX);
  std::vector<std::string_view> texts;
  for (size_t begin = 0, end = 0; (end = content.find('\xff', begin)) != std::string::npos; begin = end + 1) {
    texts.emplace_back(&content[begin], end - begin);
  }
  if (mode == "train") return train(std::stoll(tokenizer), texts, output);
  encode(mode, *load_tokenizer(tokenizer), texts, output);
}

}  // namespace
}  // namespace lathe

int main(int argc, char** argv) try {
  const std::string mode = argc == 5 ? argv[1] : "";
  if (mode != "document" && mode != "prompt" && mode != "stream" && mode != "train") {
    std::fputs("usage: see tests/tokenizer/tokenize.cpp\n", stderr);
    return 2;
  }
  lathe::run(mode, argv[2], argv[3], argv[4]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
