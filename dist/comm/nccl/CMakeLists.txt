# Only NCCL's header is needed here: the library is loaded when ranks first meet.
if(LATHE_WITH_CUDA AND NOT LATHE_NCCL_INCLUDE)
  message(STATUS "Building for one GPU only: nccl.h was not found. Install NCCL, or set NCCL_ROOT")
endif()
if(NOT LATHE_WITH_CUDA OR NOT LATHE_NCCL_INCLUDE)
  target_sources(lathe_dist PRIVATE not_built.cpp)
  return()
endif()

lathe_glob(sources .)
target_sources(lathe_dist PRIVATE ${sources})
# The tests compile these once more, for the emulator.
set_property(GLOBAL PROPERTY LATHE_NCCL_SOURCES ${sources})
target_include_directories(lathe_dist SYSTEM PRIVATE ${LATHE_NCCL_INCLUDE} ${CUDAToolkit_INCLUDE_DIRS})
