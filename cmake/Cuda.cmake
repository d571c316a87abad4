# Finds the CUDA toolkit and NVIDIA's libraries, chooses the GPU architectures, and sets LATHE_WITH_CUDA.
lathe_switch(CUDA cuda_wanted "Use the CUDA toolkit, for GPUs")

set(LATHE_WITH_CUDA OFF)
if(cuda_wanted STREQUAL "OFF")
  return()
endif()

# Leaves this file. That is an error under ON, and under AUTO a message of the given level.
macro(lathe_without_cuda level reason)
  if(cuda_wanted STREQUAL "ON")
    message(FATAL_ERROR "LATHE_CUDA is ON, but ${reason}")
  endif()
  message(${level} "Building for the CPU only: ${reason}")
  return()
endmacro()

# The machine's cards, as "80;90". CMake's own `native` would pick sm_75 where there is none.
set(cards "")
execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                OUTPUT_VARIABLE capabilities RESULT_VARIABLE no_cards ERROR_QUIET TIMEOUT 30)
if(NOT no_cards)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" cards "${capabilities}")
  string(REPLACE "." "" cards "${cards}")
  list(REMOVE_DUPLICATES cards)
endif()

if(CMAKE_CUDA_COMPILER)
  set(nvcc ${CMAKE_CUDA_COMPILER})
elseif(DEFINED ENV{CUDACXX})
  set(nvcc $ENV{CUDACXX})
else()
  find_program(nvcc nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda
               PATH_SUFFIXES bin NO_CACHE)
endif()
if(NOT nvcc AND cards)
  lathe_without_cuda(WARNING "this machine has a GPU and no nvcc. Install the CUDA toolkit, 12.0 or newer")
elseif(NOT nvcc)
  lathe_without_cuda(STATUS "nvcc was not found. Install the CUDA toolkit, or set CMAKE_CUDA_COMPILER")
endif()

execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE nvcc_version ERROR_QUIET)
if(NOT nvcc_version MATCHES "release ([0-9]+\\.[0-9]+)")
  lathe_without_cuda(WARNING "${nvcc} does not run. Set CMAKE_CUDA_COMPILER to a working nvcc")
elseif(CMAKE_MATCH_1 VERSION_LESS 12.0)
  lathe_without_cuda(WARNING "${nvcc} is CUDA ${CMAKE_MATCH_1}, which has no C++20. Install 12.0 or newer")
endif()

if(DEFINED ENV{CUDAARCHS} AND NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS})
endif()
if(CMAKE_CUDA_ARCHITECTURES)
  foreach(architecture IN LISTS CMAKE_CUDA_ARCHITECTURES)
    if(NOT architecture MATCHES "^([89][0-9]|[1-9][0-9][0-9])")
      message(FATAL_ERROR "CMAKE_CUDA_ARCHITECTURES holds \"${architecture}\"; use numbers from 80 (Ampere) up")
    endif()
  endforeach()
elseif(cards)
  execute_process(COMMAND ${nvcc} --list-gpu-arch OUTPUT_VARIABLE known)
  set(CMAKE_CUDA_ARCHITECTURES "")
  foreach(card IN LISTS cards)
    if(known MATCHES "compute_${card}\n" AND card GREATER_EQUAL 80)
      list(APPEND CMAKE_CUDA_ARCHITECTURES ${card})
    elseif(card GREATER 80)
      message(WARNING "${nvcc} is older than this machine's GPU (sm_${card}), so the driver will compile the kernels "
                      "when they first run. A newer CUDA toolkit will be faster")
      list(APPEND CMAKE_CUDA_ARCHITECTURES 80-virtual)
    endif()
  endforeach()
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    lathe_without_cuda(WARNING "this machine's GPU is sm_${cards}, and the kernels need sm_80 (Ampere) or newer")
  endif()
else()
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()

set(CMAKE_CUDA_COMPILER ${nvcc})
if(NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
set(LATHE_WITH_CUDA ON)
message(STATUS "CUDA ${CUDAToolkit_VERSION}, for architectures ${CMAKE_CUDA_ARCHITECTURES}")

include(CudaLibraries)

# CMake learned nvcc's flag for C++20 in 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2")

# As on the host, a * b + c is never contracted, so a functor's bits do not depend on the kernel it lands in.
# Kernels that are bound by arithmetic call fmaf.
list(JOIN LATHE_WARNINGS "," host_warnings)
list(JOIN LATHE_MATH_FLAGS "," host_math)
set(nvcc_flags --fmad=false --expt-relaxed-constexpr -Xcompiler=${host_warnings},${host_math})
# nvcc rewrites the host code and drops empty initializers, which the host compiler would then miss.
list(APPEND nvcc_flags -Xcompiler=-Wno-missing-field-initializers)
if(LATHE_WERROR)
  list(APPEND nvcc_flags --Werror=all-warnings)
endif()
# A kernel that runs out of registers is a warning, and so under LATHE_WERROR an error. Each version of ptxas allots
# them differently, and the kernels are fitted to this one.
if(CUDAToolkit_VERSION MATCHES "^13\\.0\\.")
  set(LATHE_SPILL_FLAGS -Xptxas=--warn-on-spills)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
add_compile_definitions("$<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1>")
