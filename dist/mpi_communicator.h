#pragma once

#include <memory>

#include "dist/comm/communicator.h"

namespace lathe {

// Starts MPI and returns its world, for tensors in host memory. Call it once, and only under a launcher. Destroying
// the result ends MPI and waits for all ranks, so call abort() instead after a failure on this rank alone.
// Throws InputError in a build without MPI.
std::unique_ptr<Communicator> start_mpi();

// Ranks 0 to size - 1 of that world as a world of their own, and nullptr on the others. All ranks must call it.
std::unique_ptr<Communicator> first_mpi_ranks(int size);

}  // namespace lathe
