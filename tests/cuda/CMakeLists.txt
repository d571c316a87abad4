# What needs a real card, or the real libraries. The tests that need a card are skipped without one.
add_executable(lathe_cuda_tests machine_test.cpp)
if(LATHE_WITH_CUDA)
  target_sources(lathe_cuda_tests PRIVATE full_size_test.cpp libraries_test.cpp nccl_test.cpp nvtx_test.cpp)
endif()
target_link_libraries(lathe_cuda_tests PRIVATE lathe_test_support GTest::gtest_main)
lathe_test(lathe_cuda_tests)

if(NOT LATHE_WITH_CUDA)
  return()
endif()

# The real cuDNN builds its plans for an H100. In place of the driver it finds a stand-in, which is loaded with the test.
if(LATHE_WITH_CUDNN AND CUDA_cuda_driver_LIBRARY)
  # cuDNN wants every function to be there. Those that we do not define fail, as in the toolkit's stub.
  execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${CUDA_cuda_driver_LIBRARY} OUTPUT_VARIABLE symbols)
  string(REGEX MATCHALL " cu[A-Z][A-Za-z0-9_]*" others "${symbols}")
  list(TRANSFORM others REPLACE "(.+)" "__attribute__((weak)) int\\1(void) { return 34@end@ }")
  list(JOIN others "\n" others)
  set(end ";")
  file(CONFIGURE OUTPUT other_driver_functions.c CONTENT "${others}\n" @ONLY)
  add_library(lathe_driver_stand_in SHARED driver_stand_in.cpp ${CMAKE_CURRENT_BINARY_DIR}/other_driver_functions.c)
  target_include_directories(lathe_driver_stand_in PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(lathe_driver_stand_in SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(lathe_driver_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)
  add_executable(lathe_cudnn_plan_tests cudnn_plan_test.cpp)
  target_link_libraries(lathe_cudnn_plan_tests PRIVATE lathe_driver_stand_in lathe_test_support GTest::gtest_main)
  target_link_options(lathe_cudnn_plan_tests PRIVATE LINKER:--disable-new-dtags)  # so it comes before LD_LIBRARY_PATH
  lathe_test(lathe_cudnn_plan_tests)
else()
  lathe_skipped_test(lathe_cudnn_plan_tests "this build lacks cuDNN, or the toolkit its stub of the driver")
endif()

foreach(tool cuobjdump nvdisasm)
  find_program(LATHE_${tool} ${tool} HINTS ${CUDAToolkit_BIN_DIR} ${LATHE_FETCHED_FOLDERS} PATH_SUFFIXES nvidia/cu13/bin)
endforeach()
if(TARGET lathe_cutlass_sm90 AND LATHE_cuobjdump AND LATHE_nvdisasm)
  add_test(NAME machine_code COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/machine_code_test.sh
           ${LATHE_cuobjdump} ${LATHE_nvdisasm} $<TARGET_FILE:lathe>)
else()
  lathe_skipped_test(machine_code "it needs a build with CUTLASS for sm_90, and cuobjdump and nvdisasm")
endif()
