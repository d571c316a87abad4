// A run's metrics as TensorBoard event files.
//
// Each start adds a file, whose first records tell TensorBoard to drop the steps that will run again. lathe never
// deletes a file that TensorBoard may be reading, since its Python reader would get stuck there.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace lathe {

// A file's first records: its version, and a session start that makes TensorBoard drop `first_step` and later steps.
// `wall_time` is in seconds since 1970.
std::string opening_records(double wall_time, int64_t first_step = 0);

// One event, with a scalar for each number in a JSON object, such as a line of metrics.jsonl.
std::string scalars_record(double wall_time, int64_t step, std::string_view json);

// If the file cannot be written, training warns and continues.
class EventFile {
 public:
  // Adds a file beside `metrics` for the steps after `step`. If no file has events yet, copies the logged steps too,
  // with their `diagnostics` if there is such a file.
  explicit EventFile(const std::filesystem::path& metrics, int64_t step = 0,
                     const std::filesystem::path& diagnostics = {});
  // Empties the folder's event files, and removes those that were empty already.
  static void clear(const std::filesystem::path& folder);

  void write(int64_t step, std::string_view json);

 private:
  void copy_steps(const std::filesystem::path& metrics, const std::filesystem::path& diagnostics);
  void flush();

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace lathe
