add_executable(lathe_report_tests made_up.cpp browser_test.cpp command_test.cpp findings_test.cpp maths_test.cpp
               figures_test.cpp history_test.cpp intervals_test.cpp sizes_test.cpp table_files_test.cpp)
target_link_libraries(lathe_report_tests PRIVATE lathe_command_support fmt::fmt GTest::gtest_main)
lathe_test(lathe_report_tests)
