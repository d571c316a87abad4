# record.py and record_families.py record the fixtures. Like the check_*.py scripts, they need
# transformers, and run outside CI.
add_executable(lathe_hugging_face_tests commands_test.cpp families_test.cpp fixture.cpp own_tokenizer_test.cpp
               parity_test.cpp refusals_test.cpp round_trip_test.cpp)
target_link_libraries(lathe_hugging_face_tests PRIVATE lathe_cluster_support GTest::gtest_main)
lathe_test(lathe_hugging_face_tests)
