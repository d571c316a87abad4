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

  // Copies of this store that prune less. They keep every step that is a multiple of `interval`, if that is not 0;
  // or the newest checkpoint before `step`.
  CheckpointStore keeping_every(int64_t interval) const;
  CheckpointStore sparing_one_before(int64_t step) const;

  // The steps that have a checkpoint, in ascending order.
  std::vector<int64_t> steps() const;
  std::optional<int64_t> step_before(int64_t step) const;
  std::filesystem::path path_of(int64_t step) const;

  // The newest intact checkpoint, or nothing if the folder has no checkpoint. Warns of each damaged one that it skips.
  // Throws InputError if all are damaged, or if one cannot be read or has a newer format.
  // Collective: the ranks share the checking, and get the same answer.
  std::optional<Checkpoint> open_latest(Communicator& world = single_process()) const;
  // The checkpoint of that step. If there is none, an InputError lists the steps that have one.
  Checkpoint open(int64_t step) const;

  // Writes to *.partial, renames that, and only then prunes. With `parallel` it is collective.
  void save(const RunRecord& run, const Weights& weights, const Optimizer& optimizer, int64_t keep_last,
            const DataParallel* parallel = nullptr) const;
  // Removes all but the newest `keep_last`. Only one rank may call it.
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
