// How the ranks on one host share its cores.
#pragma once

#include <vector>

#include "runtime/process_group.h"

namespace lathe {

// By default Open MPI binds each rank to one core or one socket, even if other cores stay idle. This undoes such a
// binding and returns true. It keeps a binding that the user asked for. Call it before threads are started.
bool undo_default_binding();

// With OMP_PROC_BIND or OMP_PLACES, OpenMP pins its threads to the first cores that the process had when it was loaded,
// as if it were alone. This lets every thread, and so every child, use all the process's cores. Call it once the
// thread count is settled.
void unpin_threads();

struct HostShare {
  std::vector<int> ranks;     // on this host, this one included
  int cores = 1;              // this rank's share of the host's cores
  bool shares_cores = false;  // other ranks may run on this rank's cores
};

// Collective.
HostShare share_host(ProcessGroup& world);

// Each core is split evenly among the ranks that may run on it. Returns the whole cores that come to a rank that may
// use `mine`, and at least one. `on_host` has the cores of every rank there, this one included.
int fair_core_count(const std::vector<int>& mine, const std::vector<std::vector<int>>& on_host);

}  // namespace lathe
