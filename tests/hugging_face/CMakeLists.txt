# The fixtures are recorded by record.py. check_exports.py and check_pretrained.py need transformers, and run outside CI.
add_executable(lathe_hugging_face_tests commands_test.cpp fixture.cpp parity_test.cpp refusals_test.cpp
               ../ranks/cluster.cpp)
target_link_libraries(lathe_hugging_face_tests PRIVATE lathe_command_support GTest::gtest_main)
if(LATHE_WITH_MPI)
  set_source_files_properties(../ranks/cluster.cpp PROPERTIES COMPILE_DEFINITIONS LATHE_WITH_MPI)
endif()
lathe_test(lathe_hugging_face_tests)
