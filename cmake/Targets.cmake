include(PortableSources)

# Sets `variable` to the sources in the given folders, as absolute paths. A file named *not_built.cpp stands in for an
# optional part, so it is listed only by hand.
function(lathe_glob variable)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE cpp)
  list(TRANSFORM ARGN APPEND /*.cu OUTPUT_VARIABLE cu)
  file(GLOB found CONFIGURE_DEPENDS ${cpp} ${cu})
  list(TRANSFORM found REPLACE "/\\./" "/")
  list(FILTER found EXCLUDE REGEX "not_built\\.cpp$")
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# One static library per code folder, named lathe_<name> and lathe::<name>.
function(lathe_library name)
  add_library(lathe_${name} STATIC ${ARGN})
  add_library(lathe::${name} ALIAS lathe_${name})
  set_target_properties(lathe_${name} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(lathe_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  if(fmt_VERSION VERSION_GREATER_EQUAL 12)  # whose fmt/core.h has fmt::format only on request
    target_compile_definitions(lathe_${name} PUBLIC FMT_DEPRECATED_HEAVY_CORE)
  endif()
endfunction()

# Where LATHE_WITH_<name> is set, links that optional library and defines the same macro for the source that uses it.
function(lathe_optional_library target name source)
  if(LATHE_WITH_${name})
    target_link_libraries(${target} PRIVATE PkgConfig::${name})
    set_property(SOURCE ${source} TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_DEFINITIONS LATHE_WITH_${name})
  endif()
endfunction()
