// A run's metrics as a TensorBoard event file.
//
// The file only mirrors metrics.jsonl. Each start writes a new one from the lines that are left after a resume or a
// restart, so it never has a step twice, or one that was abandoned.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace lathe {

// What a file begins with: its version, and a start at step 0, on which a TensorBoard that is already running drops
// what it has read from earlier files. `wall_time` is in seconds since 1970.
std::string opening_records(double wall_time);

// One event, with a scalar for each number of `fields`, which is a line of metrics.jsonl or a part of one.
std::string scalars_record(double wall_time, int64_t step, std::string_view fields);

// Training goes on without it if it cannot be written, after a warning.
class EventFile {
 public:
  // Replaces the file beside `metrics` by one with all the steps logged there.
  explicit EventFile(const std::filesystem::path& metrics);

  void write(int64_t step, std::string_view fields);

 private:
  void copy_steps(const std::filesystem::path& metrics);
  void flush();

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace lathe
