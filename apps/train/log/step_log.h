#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace lathe {

// A JSON Lines file whose objects have an ascending "step". It is synced before each checkpoint and cut back to that
// checkpoint on a resume, so each step appears once however the run was interrupted. A file that was saved again in
// another encoding or with other line ends is read as well, and put back in our form before it is written to.
class StepLog {
 public:
  // The last complete line that is not past a given step. One line's damaged number does not mislead the search.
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
  int descriptor_;
};

}  // namespace lathe
