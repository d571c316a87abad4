#pragma once

#include <memory>

#include "dist/comm/communicator.h"

namespace lathe {

// Starts MPI and returns its world, for tensors in host memory. Call it once, and only under a launcher. Destroying
// the result ends MPI, which waits for all ranks: after a failure that the others may not share, call abort().
// Throws InputError in a build without MPI.
std::unique_ptr<Communicator> start_mpi();

// Ranks 0 to size - 1 of that world as a world of their own, and nullptr on the others. All ranks must call it.
std::unique_ptr<Communicator> first_mpi_ranks(int size);

}  // namespace lathe
