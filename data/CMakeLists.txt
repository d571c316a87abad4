lathe_library(data
  config.cpp dataset.cpp file_set.cpp loader.cpp paths.cpp token_file.cpp token_source.cpp tokenizer.cpp
  manifest.cpp prepare.cpp shard_writer.cpp staging_folder.cpp
  text/byte_stream.cpp text/decompressor.cpp text/documents.cpp text/encode.cpp text/inputs.cpp text/text_stream.cpp
  fetch/download.cpp fetch/public_sets.cpp)
target_link_libraries(lathe_data PUBLIC lathe::runtime PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
add_subdirectory(bpe)

# Optional libraries. A missing one is named when its feature is used.
function(lathe_decompressor package definition)
  pkg_check_modules(${package} IMPORTED_TARGET ${package})
  if(${package}_FOUND)
    target_link_libraries(lathe_data PRIVATE PkgConfig::${package})
    set_property(SOURCE text/decompressor.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${definition})
  endif()
endfunction()
lathe_decompressor(zlib LATHE_WITH_ZLIB)
lathe_decompressor(libzstd LATHE_WITH_ZSTD)

# libcurl brings some thirty libraries with it, so it is loaded when first used. The build needs only its header.
pkg_check_modules(libcurl libcurl>=7.55)
if(libcurl_FOUND)
  target_sources(lathe_data PRIVATE fetch/http.cpp)
  set_property(SOURCE fetch/http.cpp PROPERTY INCLUDE_DIRECTORIES ${libcurl_INCLUDE_DIRS})
  target_link_libraries(lathe_data PRIVATE ${CMAKE_DL_LIBS})
else()
  target_sources(lathe_data PRIVATE fetch/http_not_built.cpp)
endif()
