# The real CUDA sources, compiled for the host and run on an emulated GPU under the sanitizers. See docs/gpu.md.
if(NOT LATHE_WITH_CUDA)
  return()  # the emulator needs the toolkit's headers
endif()

find_path(LATHE_BOOST_INCLUDE boost/context/fiber.hpp REQUIRED)
find_library(LATHE_BOOST_CONTEXT boost_context REQUIRED)

get_property(cuda_sources GLOBAL PROPERTY LATHE_CUDA_SOURCES)
get_property(portable_sources GLOBAL PROPERTY LATHE_PORTABLE_SOURCES)
set(kernel_sources ${cuda_sources})
list(FILTER kernel_sources INCLUDE REGEX "\\.cu$")
list(APPEND kernel_sources ${portable_sources})
set_source_files_properties(${kernel_sources} faults_test.cpp PROPERTIES LANGUAGE CXX
                            COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/device_code.h")

# The emulator's inner loops check their addresses themselves, and would be several times slower if instrumented.
set_source_files_properties(instructions.cpp threads.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

# The linker prefers these objects to their namesakes in the ordinary libraries, and the stand-ins to cudart.
add_library(lathe_emulator OBJECT ${cuda_sources} ${kernel_sources}
  branch_streams.cpp cublas_lt.cpp cudnn.cpp cutlass.cpp instructions.cpp memory.cpp runtime.cpp side_stream.cpp
  solvers.cpp threads.cpp)
target_include_directories(lathe_emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${LATHE_BOOST_INCLUDE})
target_compile_definitions(lathe_emulator PUBLIC LATHE_CUDA_ON_HOST LATHE_CUDA_LIBRARY_FOLDERS="")
set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
target_compile_options(lathe_emulator PUBLIC ${sanitizers} -g1 -fno-strict-aliasing)
target_link_options(lathe_emulator PUBLIC ${sanitizers} LINKER:--wrap=dlopen)
target_link_libraries(lathe_emulator PUBLIC lathe::dist nlohmann_json::nlohmann_json ${LATHE_BOOST_CONTEXT}
                      PkgConfig::lapacke PkgConfig::openblas)

add_executable(lathe_emulated_tests emulated_devices.cpp attention_test.cpp back_end_test.cpp batch_invariance_test.cpp
               choices_test.cpp fast_paths_test.cpp faults_test.cpp probe_test.cpp waits_test.cpp vendor_paths_test.cpp)
target_link_libraries(lathe_emulated_tests PRIVATE lathe_emulator lathe_device_tests GTest::gtest_main)
lathe_test(lathe_emulated_tests)

# The whole command on the emulator, and its tests.
add_executable(lathe_emulated emulated_command.cpp $<TARGET_OBJECTS:lathe_main>)
target_link_libraries(lathe_emulated PRIVATE lathe_emulator lathe::main)
add_executable(lathe_emulated_command_tests command_test.cpp)
target_link_libraries(lathe_emulated_command_tests PRIVATE lathe_command_support GTest::gtest_main)
add_dependencies(lathe_emulated_command_tests lathe_emulated)
lathe_test(lathe_emulated_command_tests)

set_target_properties(lathe_emulated_tests lathe_emulated PROPERTIES ENABLE_EXPORTS ON)  # for dlsym

get_property(nccl_sources GLOBAL PROPERTY LATHE_NCCL_SOURCES)
if(nccl_sources)
  target_sources(lathe_emulator PRIVATE ${nccl_sources} nccl.cpp nccl_group.cpp wire.cpp)
  target_include_directories(lathe_emulator SYSTEM PUBLIC ${LATHE_NCCL_INCLUDE})
  target_sources(lathe_emulated_tests PRIVATE ranks.cpp nccl_test.cpp nccl_failure_test.cpp nccl_rules_test.cpp
                 sharded_test.cpp)
endif()
