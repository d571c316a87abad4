# Finds the headers of cuDNN and of its C++ front end, and sets LATHE_WITH_CUDNN. The library is loaded at run time.
lathe_switch(CUDNN cudnn_wanted "Use cuDNN, for attention")

set(LATHE_WITH_CUDNN OFF)
if(cudnn_wanted STREQUAL "OFF")
  message(STATUS "Building without cuDNN's attention: LATHE_CUDNN is OFF")
  return()
endif()

# pip puts the front end in include/, and cuDNN in nvidia/cudnn/include/, under a folder on Python's path.
execute_process(COMMAND python3 -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
                OUTPUT_VARIABLE python_folders ERROR_QUIET TIMEOUT 30)
find_path(LATHE_CUDNN_FRONTEND_INCLUDE cudnn_frontend.h HINTS ${CUDNN_FRONTEND_ROOT} ENV CUDNN_FRONTEND_ROOT
          PATHS ${python_folders} PATH_SUFFIXES include)
find_path(LATHE_CUDNN_INCLUDE cudnn_graph.h HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_INCLUDE_DIRS}
          PATHS ${python_folders} PATH_SUFFIXES include nvidia/cudnn/include)

set(version_lines "")
if(EXISTS ${LATHE_CUDNN_FRONTEND_INCLUDE}/cudnn_frontend_version.h)
  file(STRINGS ${LATHE_CUDNN_FRONTEND_INCLUDE}/cudnn_frontend_version.h version_lines
       REGEX "define CUDNN_FRONTEND_M(AJOR|INOR)_VERSION")
endif()
string(REGEX MATCHALL "[0-9]+" front_end_version "${version_lines}")
list(JOIN front_end_version . front_end_version)

if(NOT LATHE_CUDNN_FRONTEND_INCLUDE)
  set(missing "cudnn_frontend.h was not found. Run `pip install nvidia-cudnn-frontend`, or set CUDNN_FRONTEND_ROOT")
elseif(NOT front_end_version VERSION_GREATER_EQUAL 1.13)
  set(missing "the front end in ${LATHE_CUDNN_FRONTEND_INCLUDE} is older than 1.13. Upgrade nvidia-cudnn-frontend")
elseif(NOT LATHE_CUDNN_INCLUDE)
  set(missing "the headers of cuDNN 9 were not found. Install it, or set CUDNN_ROOT")
else()
  set(LATHE_WITH_CUDNN ON)
  message(STATUS "cuDNN's attention, with the front end in ${LATHE_CUDNN_FRONTEND_INCLUDE}")
  return()
endif()
if(cudnn_wanted STREQUAL "ON")
  message(FATAL_ERROR "LATHE_CUDNN is ON, but ${missing}")
endif()
message(STATUS "Building without cuDNN's attention: ${missing}")
