// A run's metrics as TensorBoard event files.
//
// Each start adds a file, whose first records tell TensorBoard to drop the steps that are about to be taken again. No
// file that it may be reading is deleted, since its Python reader would never move on from there.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace lathe {

// What a file begins with: its version, and a start, on which TensorBoard drops what it has of `first_step` and later
// ones. `wall_time` is in seconds since 1970.
std::string opening_records(double wall_time, int64_t first_step = 0);

// One event, with a scalar for each number of `fields`, which is a line of metrics.jsonl or a part of one.
std::string scalars_record(double wall_time, int64_t step, std::string_view fields);

// Training goes on without it if it cannot be written, after a warning.
class EventFile {
 public:
  // Adds a file beside `metrics` for what follows `step`. If no earlier one has events, it begins with the logged
  // steps.
  explicit EventFile(const std::filesystem::path& metrics, int64_t step = 0);
  // Empties the folder's event files, and removes those that were empty already.
  static void clear(const std::filesystem::path& folder);

  void write(int64_t step, std::string_view fields);

 private:
  void copy_steps(const std::filesystem::path& metrics);
  void flush();

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace lathe
