# The build that scripts/sanitize.sh and scripts/fuzz.sh share.
option(LATHE_SANITIZE "Build everything with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
if(NOT LATHE_SANITIZE)
  return()
endif()
if(LATHE_WITH_CUDA)
  message(FATAL_ERROR "LATHE_SANITIZE needs LATHE_CUDA=OFF. The emulated tests run the CUDA code under the sanitizers")
endif()

# The assertions catch an index past a container's size but within its capacity, which the sanitizers cannot see.
add_compile_options(-O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(-fsanitize=address,undefined)

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  set(LATHE_WITH_LIBFUZZER ON)
  # Coverage guides the fuzzer through the code that parses, and would only slow the kernels.
  file(CONFIGURE OUTPUT fuzzed-sources.txt CONTENT [[
fun:*
src:*/apps/report/*
src:*/apps/sweep/*
src:*/apps/train/*
src:*/data/*
src:*/model/hugging_face/*
src:*/runtime/config/*
src:*config.cpp
src:*/dist/checkpoint/checkpoint.cpp
src:*/dist/checkpoint/manifest.cpp
src:*/dist/replay.cpp
src:*/runtime/io/confine.cpp
src:*/runtime/base/encoding.cpp
src:*/runtime/io/lines.cpp
src:*/runtime/io/safetensors.cpp
]])
  add_compile_options(-fsanitize=fuzzer-no-link -fsanitize-coverage-allowlist=${PROJECT_BINARY_DIR}/fuzzed-sources.txt)
endif()
