// Runs a command as one of several ranks. They meet, print through rank 0, and end together.
// A single process is a world of one rank, and pays nothing for this.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "apps/terminal.h"
#include "apps/train/config.h"
#include "dist/comm/agree.h"
#include "dist/launch/cores.h"
#include "dist/launch/launcher.h"

namespace lathe {

class Ranks {
 public:
  // Runs `body` as the rank that the launcher gave this process. With `gpus` above 1, it forks that many ranks.
  // Only rank 0's standard output is shown. If one of several ranks throws, this reports it and ends the process.
  static void run(int gpus, FunctionRef<void(Ranks&)> body);

  // Opens this rank's device and joins the other ranks, which must have the same configuration and `arguments`.
  // GPU ranks meet through a file in `meeting_place`.
  Device& join(const RunConfig& config, const std::filesystem::path& meeting_place,
               const std::map<std::string, std::string>& arguments = {});

  // These follow join().
  Communicator& world() const { return joined_ ? *joined_ : single_process(); }
  bool is_first() const { return identity_.rank == 0; }
  // The ranks whose tensors are in the same memory as this one's, itself included.
  const std::vector<int>& sharing_memory() const { return sharing_memory_; }

  // Collective. Rank 0 prints the warnings that the other ranks have held back, except those that it had too.
  void relay_warnings();

 private:
  Ranks(RankIdentity identity, bool needs_gpu);

  Device& open_own_device(const RunConfig& config) const;
  void start_mpi_world(double timeout_s);
  void start_nccl_world(const std::filesystem::path& meeting_place, double timeout_s);
  void on_warning(const std::string& message);
  void leave();
  [[noreturn]] void end_after(const Failure& failure);

  RankIdentity identity_;
  bool needs_gpu_;
  bool has_undone_binding_ = undo_default_binding();
  std::unique_ptr<Communicator> joined_;
  std::vector<int> sharing_memory_{0};
  std::mutex warnings_mutex_;  // the thread that reads the data warns too
  std::set<std::string> shown_warnings_;
  std::vector<std::string> held_warnings_;
  ScopedWarningHandler warnings_;
};

}  // namespace lathe
