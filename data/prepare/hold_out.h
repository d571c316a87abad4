// Chooses the validation set of a prepared data set.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "runtime/base/function_ref.h"
#include "runtime/io/file.h"

namespace lathe {

// Where each document starts among the ids. They are kept in a file, as there may be billions.
class DocumentStarts {
 public:
  explicit DocumentStarts(const std::filesystem::path& path) : output_(path), path_(path) {}

  void add(std::vector<int64_t> starts, int64_t offset);
  int64_t size() const { return size_; }
  const std::filesystem::path& path() const { return path_; }

 private:
  OutputFile output_;
  std::filesystem::path path_;
  int64_t size_ = 0;
};

// Tokens [begin, end).
struct TokenRange {
  int64_t begin = 0;
  int64_t end = 0;
};

// About `fraction` of the tokens, as ranges in order: one from a random place in each of many equal parts of the
// input. They are whole documents, unless those are too long for their share. `start_of_character` moves a cut within a
// document back to a character boundary.
std::vector<TokenRange> choose_held_out(const DocumentStarts& starts, int64_t tokens, double fraction,
                                        FunctionRef<int64_t(int64_t)> start_of_character);

}  // namespace lathe
