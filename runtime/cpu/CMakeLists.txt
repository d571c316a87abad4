option(LATHE_ONEDNN "Use oneDNN for matmuls on the CPU where it is installed" ON)

lathe_glob(sources . matmul)
target_sources(lathe_runtime PRIVATE ${sources})

# Debian's CMake package for oneDNN demands OpenCL headers, which the CPU interface does not need.
if(LATHE_ONEDNN)
  find_library(LATHE_ONEDNN_LIBRARY dnnl)
  find_path(LATHE_ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.h)
endif()

if(LATHE_ONEDNN AND LATHE_ONEDNN_LIBRARY AND LATHE_ONEDNN_INCLUDE_DIR)
  message(STATUS "CPU matmuls: oneDNN (${LATHE_ONEDNN_LIBRARY})")
  target_link_libraries(lathe_runtime PRIVATE ${LATHE_ONEDNN_LIBRARY})
  target_include_directories(lathe_runtime SYSTEM PRIVATE ${LATHE_ONEDNN_INCLUDE_DIR})
  set_property(SOURCE matmul/gemm.cpp matmul/onednn.cpp TARGET_DIRECTORY lathe_runtime
               APPEND PROPERTY COMPILE_DEFINITIONS LATHE_WITH_ONEDNN)
else()
  message(STATUS "CPU matmuls: CBLAS (oneDNN is missing or turned off)")
endif()
