lathe_library(dist checkpoint.cpp checkpoint_store.cpp config.cpp launcher.cpp manifest.cpp)
target_sources(lathe_dist PRIVATE block_layout.cpp communicator.cpp cost.cpp data_parallel.cpp gathered_weights.cpp
               plan.cpp reduced_gradients.cpp replay.cpp scratch.cpp sharded_store.cpp)

lathe_switch(MPI mpi_wanted "Use MPI, for several CPU ranks")
set(MPI_CXX_SKIP_MPICXX ON)
if(mpi_wanted STREQUAL "AUTO")
  find_package(MPI QUIET COMPONENTS CXX)
elseif(mpi_wanted)
  find_package(MPI REQUIRED COMPONENTS CXX)
endif()
if(MPI_CXX_FOUND)
  target_sources(lathe_dist PRIVATE mpi_communicator.cpp)
  target_link_libraries(lathe_dist PRIVATE MPI::MPI_CXX)
  set(LATHE_WITH_MPI ON PARENT_SCOPE)
else()
  target_sources(lathe_dist PRIVATE mpi_not_built.cpp)
  message(STATUS "Building without MPI: CPU runs have one rank")
endif()

target_link_libraries(lathe_dist PUBLIC lathe::optim PRIVATE fmt::fmt nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
add_subdirectory(nccl)
target_sources(lathe_dist PRIVATE agree.cpp checkpoint_write.cpp cores.cpp fork_ranks.cpp process_info.cpp
               roll_call.cpp)
