lathe_glob(sources . base config host io ops reference)
lathe_library(runtime ${sources})
lathe_portable_sources(lathe_runtime draw_targets.cpp elementwise.cpp linalg.cpp ops/routing.cpp ops/softmax.cpp
                       ops/tokens.cpp)

target_link_libraries(lathe_runtime
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json PkgConfig::yaml PkgConfig::xxhash PkgConfig::highway
          PkgConfig::lapacke PkgConfig::openblas PkgConfig::ICU)

add_subdirectory(cpu)
add_subdirectory(cuda)
