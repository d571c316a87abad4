# What earlier releases stored and accepted, as record.sh left it in tests/data_files/releases/.
add_executable(lathe_compatibility_tests program_test.cpp rule_names_test.cpp stored_test.cpp)
target_link_libraries(lathe_compatibility_tests PRIVATE lathe_cluster_support GTest::gtest_main)
lathe_test(lathe_compatibility_tests)
