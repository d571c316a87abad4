# The real command under the real mpirun. Without Open MPI those cases skip themselves.
add_library(lathe_cluster_support STATIC cluster.cpp)
target_link_libraries(lathe_cluster_support PUBLIC lathe_command_support)
add_executable(lathe_ranks_tests diagnostics_test.cpp failure_test.cpp hosts_test.cpp launcher_test.cpp layouts_test.cpp
               plan_test.cpp train_test.cpp validation_test.cpp)
target_link_libraries(lathe_ranks_tests PRIVATE lathe_cluster_support GTest::gtest_main)
if(LATHE_WITH_MPI)
  set_source_files_properties(cluster.cpp PROPERTIES COMPILE_DEFINITIONS LATHE_WITH_MPI)
endif()
lathe_test(lathe_ranks_tests)
