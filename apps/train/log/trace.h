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
  // Throws InputError if the file could not be written. Collective, as is all that follows.
  StepTrace(std::filesystem::path path, int64_t steps, Communicator& world);

  void start(Device& device);
  // Writes the file after the last step that it is for.
  void count_step();
  // Or sooner, if the run ends first. A failure to write is only a warning: the run is worth more than its trace.
  void finish();
  // After an error, when the other ranks may not answer. Not collective.
  void finish_after_failure();

 private:
  std::filesystem::path path_;
  int64_t steps_left_;
  Communicator& world_;
  std::optional<Profiler> profiler_;
};

}  // namespace lathe
