// What a launcher (mpirun, srun, torchrun) tells a process about its place among the ranks.
#pragma once

#include <optional>
#include <string>

namespace lathe {

struct RankIdentity {
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank = 0;  // among the ranks on this host; not every launcher says
  std::optional<int> local_size = 1;
  std::string launcher{};   // "mpirun"; empty if there is none
  std::string evidence{};   // "OMPI_COMM_WORLD_SIZE=4"
  std::string launch_id{};  // tells apart launches that start at the same time; may be empty
  bool may_have_mpi = false;
};

// From the environment. Where launchers nest, as in `srun torchrun`, the innermost counts. Throws InputError for
// variables that are incomplete or contradict each other.
RankIdentity identity_from_launcher();

// Throws InputError if this process is one of several ranks, each of which would otherwise repeat the same work.
void require_single_process();

}  // namespace lathe
