cmake_minimum_required(VERSION 3.22)
project(lathe VERSION 0.1.0 DESCRIPTION "GPT pretraining in C++ and CUDA" LANGUAGES C CXX)

option(LATHE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(LATHE_WERROR "Treat compiler warnings as errors" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Switch)
include(Compiler)
include(Dependencies)
include(Cuda)
include(Sanitizers)
include(Targets)

# Includes run one way: each folder may use only those above it.
add_subdirectory(runtime)
add_subdirectory(model)
add_subdirectory(optim)
add_subdirectory(dist)
add_subdirectory(data)
add_subdirectory(apps)
add_subdirectory(examples)

if(PROJECT_IS_TOP_LEVEL)
  include(Install)
  include(DebianPackage)
endif()

if(LATHE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
