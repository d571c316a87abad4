lathe_library(data
  config.cpp dataset.cpp file_set.cpp loader.cpp paths.cpp token_file.cpp token_source.cpp tokenizer.cpp
  hold_out.cpp manifest.cpp mapped_tokens.cpp not_text.cpp overlap.cpp prepare.cpp shard_check.cpp shard_writer.cpp
  staging_folder.cpp watched_tokens.cpp
  text/byte_stream.cpp text/decompressor.cpp text/documents.cpp text/encode.cpp text/inputs.cpp text/text_stream.cpp
  fetch/download.cpp fetch/public_sets.cpp fetch/sha256.cpp)
target_link_libraries(lathe_data PUBLIC lathe::runtime PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
                      ${CMAKE_DL_LIBS})
add_subdirectory(bpe)

lathe_optional_library(lathe_data ZLIB text/decompressor.cpp)
lathe_optional_library(lathe_data ZSTD text/decompressor.cpp)

# libcurl brings some thirty libraries with it, so it is loaded when first used. The build needs only its header.
if(LATHE_WITH_CURL)
  target_sources(lathe_data PRIVATE fetch/http.cpp)
  set_property(SOURCE fetch/http.cpp PROPERTY INCLUDE_DIRECTORIES ${CURL_INCLUDE_DIRS})
else()
  target_sources(lathe_data PRIVATE fetch/http_not_built.cpp)
endif()
