find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  add_test(NAME manual COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/manual_test.py ${PROJECT_SOURCE_DIR}
                               $<TARGET_FILE:lathe>)
else()
  lathe_skipped_test(manual "needs Python 3.10 or later")
endif()
