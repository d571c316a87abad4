target_sources(lathe_tests PRIVATE kernels_test.cpp matmul_test.cpp signals_test.cpp)
target_link_libraries(lathe_tests PRIVATE PkgConfig::highway)
