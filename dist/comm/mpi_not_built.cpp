#include "dist/mpi_communicator.h"
#include "runtime/base/error.h"

namespace lathe {

std::unique_ptr<Communicator> start_mpi() {
  throw InputError(
      "several CPU ranks need MPI, and this build has none; install Open MPI (libopenmpi-dev and openmpi-bin) and "
      "build again with -DLATHE_MPI=ON, or run one process");
}

std::unique_ptr<Communicator> first_mpi_ranks(int /*size*/) { return start_mpi(); }

}  // namespace lathe
