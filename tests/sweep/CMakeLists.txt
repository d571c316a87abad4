add_executable(lathe_sweep_tests command_test.cpp config_test.cpp record_test.cpp search_test.cpp
               trunk_test.cpp)
target_link_libraries(lathe_sweep_tests PRIVATE lathe_command_support fmt::fmt GTest::gtest_main)
lathe_test(lathe_sweep_tests)
