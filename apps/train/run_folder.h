// The folder named by `out`: which files in it are lathe's, and who may write them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "data/token_source.h"
#include "dist/checkpoint_store.h"
#include "runtime/device.h"
#include "runtime/io/file_lock.h"

namespace lathe {

// What stays the same when a launcher starts a command line again.
struct Job {
  std::string name;   // Slurm's or torchrun's
  std::string agent;  // the folder of rank 0's torchrun
};

// One line of starts.jsonl.
struct StartRecord {
  int64_t step = 0;  // that training continues from
  const Device* device = nullptr;
  const Communicator* world = nullptr;
  std::map<std::string, SourceInfo> data;
  std::vector<std::string> changes;  // of settings, since the checkpoint
  Job job;
  int64_t planned_steps = 0;  // where the whole run will end
  int64_t planned_tokens = 0;
  int64_t optimizer_from_step = 0;
};

// What the `status` file says. A trainer that is killed leaves `running` behind.
enum class RunStatus : uint8_t { running, finished, stopped, diverged, failed };

// Whether this is one checkpoint's folder.
bool holds_checkpoint(const std::filesystem::path& path);
// The run folder that a checkpoint lies in, unless it was moved.
std::filesystem::path run_folder_of(const std::filesystem::path& checkpoint);

class RunFolder {
 public:
  // Touches nothing.
  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path config_path() const;
  std::filesystem::path metrics_path() const;
  std::filesystem::path param_metrics_path() const;
  std::filesystem::path diagnostics_path() const;
  CheckpointStore checkpoints() const;
  // Records the GPU kernels that timing picked for this run.
  std::filesystem::path kernel_choices_path() const;
  // Where the run was last started from, which its relative paths refer to.
  std::optional<std::filesystem::path> working_directory() const;
  // The job of each start. Release 0.1.0 recorded none.
  std::vector<std::optional<Job>> jobs() const;
  bool began_in_first_release() const;
  // The run's own copy of its tokenizer, as load_tokenizer takes it. Absent for none, and for bytes.
  std::optional<std::filesystem::path> kept_tokenizer() const;

  // Writes nothing, so a run may still be refused afterwards. If lathe has trained here, takes the lock. Otherwise
  // makes sure that training would overwrite no one else's file.
  void claim();

  // These follow claim().
  // Removes all that earlier runs wrote, and nothing else.
  void clear() const;
  // Creates and locks the folder if it is new, writes config.yaml, records the start and sets the status.
  void begin(const std::string& config_yaml, const StartRecord& start);
  // Copies the tokenizer of that name into the folder, in place of any earlier one.
  void keep_tokenizer(const std::optional<std::string>& name) const;
  // Does nothing on ranks that do not hold the lock.
  void set_status(RunStatus status) const;
  bool has_status(RunStatus status) const;

  // Collective, after rank 0's begin(): throws unless this is the same folder on all ranks.
  void require_shared(Communicator& world) const;

 private:
  bool holds_run() const;
  void require_no_foreign_files() const;
  void lock();

  std::filesystem::path path_;
  std::optional<FileLock> lock_;
};

}  // namespace lathe
