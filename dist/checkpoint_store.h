// A run's `checkpoints` folder. A name of the form step_00000100 appears and disappears only by a rename, so whenever
// the process dies, each such folder is complete.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dist/checkpoint/checkpoint.h"

namespace lathe {

// The methods that write must be called by one run at a time. Readers need no lock.
class CheckpointStore {
 public:
  explicit CheckpointStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // The same store, whose save() never prunes a step that is a multiple of `interval`; 0 spares none.
  CheckpointStore keeping_every(int64_t interval) const;
  // The same store, whose save() also spares the newest checkpoint before `step`.
  CheckpointStore sparing_one_before(int64_t step) const;

  // Of the published checkpoints, ascending.
  std::vector<int64_t> steps() const;
  std::optional<int64_t> step_before(int64_t step) const;
  std::filesystem::path path_of(int64_t step) const;

  // The newest sound checkpoint, after a warning for each damaged one. Absent only if there is no checkpoint at all:
  // if all are damaged, or one cannot be read or has a newer format, that is an InputError.
  // Collective: the ranks share the checking, and come to the same answer.
  std::optional<Checkpoint> open_latest(Communicator& world = single_process()) const;
  // The checkpoint of that step. If there is none, an InputError lists the steps that have one.
  Checkpoint open(int64_t step) const;

  // Writes aside, publishes, and only then prunes all but the newest `keep_last`. Collective with `parallel`.
  void save(const RunRecord& run, const Weights& weights, const Optimizer& optimizer, int64_t keep_last,
            const DataParallel* parallel = nullptr) const;
  // The pruning alone, for one rank to call.
  void prune(int64_t keep_last) const;

  // Prepares to continue from `step`: removes what a killed process left half-written, and renames any later
  // checkpoints, which open_latest() found damaged, to *.damaged.
  void rewind_to(int64_t step) const;

  // Removes everything that the store wrote, and nothing else.
  void clear() const;

 private:
  std::vector<int64_t> agreed_steps(Communicator& world) const;
  std::optional<Checkpoint> try_to_open(int64_t step, Communicator& world, std::string& damage) const;
  void remove_checkpoint(int64_t step) const;
  void remove_with_suffix(const char* suffix) const;

  std::filesystem::path folder_;
  int64_t keep_every_ = 0;
  int64_t spare_one_before_ = 0;
};

}  // namespace lathe
