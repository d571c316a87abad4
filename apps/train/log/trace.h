#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "dist/comm/communicator.h"
#include "runtime/profile.h"

namespace lathe {

// The spans of a run's first steps on all ranks, as a file for Perfetto or chrome://tracing.
class StepTrace {
 public:
  // Throws InputError if the file could not be written. All ranks must make each call below.
  StepTrace(std::filesystem::path path, int64_t steps, Communicator& world);

  void start(Device& device);
  // Writes the file after the last traced step.
  void count_step();
  // Writes it now, for a run that ends sooner. A failure to write is only a warning.
  void finish();
  // Waits for no other rank, since those may not answer after an error.
  void finish_after_failure();

 private:
  std::filesystem::path path_;
  int64_t steps_left_;
  Communicator& world_;
  std::optional<Profiler> profiler_;
};

}  // namespace lathe
