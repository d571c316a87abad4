# These drive the real command, which lies beside the test executable.
add_library(lathe_command_support STATIC process.cpp workspace.cpp)
target_link_libraries(lathe_command_support PUBLIC lathe_test_support lathe::apps PRIVATE nlohmann_json::nlohmann_json)
add_dependencies(lathe_command_support lathe)

file(GLOB command_tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(lathe_command_tests ${command_tests})
target_link_libraries(lathe_command_tests PRIVATE lathe_command_support nlohmann_json::nlohmann_json GTest::gtest_main)
lathe_test(lathe_command_tests)
