#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace lathe {

// A JSON Lines file whose objects have an ascending "step". Training syncs it before each checkpoint, and a resume cuts
// it back to that checkpoint, so each step appears once. A resume also converts it back to UTF-8 with LF.
class StepLog {
 public:
  // The line with the highest step that is not past a given one.
  struct Tail {
    int64_t step = 0;  // 0 if there is no such line
    int64_t begin = 0;
    int64_t end = 0;
    std::string text;
  };
  static Tail find_tail(const std::filesystem::path& path, int64_t step);
  // Writes the lines up to `step` to a new file.
  static void copy(const std::filesystem::path& from, const std::filesystem::path& to, int64_t step);

  // Creates the file, or drops whatever follows `step` in it.
  StepLog(std::filesystem::path path, int64_t step);
  ~StepLog();
  StepLog(const StepLog&) = delete;
  StepLog& operator=(const StepLog&) = delete;

  const Tail& tail() const { return tail_; }
  // Adds a line, or overwrites the last one if it has the same step.
  void write(int64_t step, std::string line);
  void sync() const;

 private:
  void write_at(int64_t offset, std::string_view bytes) const;
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  Tail tail_;
  int descriptor_ = -1;
};

}  // namespace lathe
