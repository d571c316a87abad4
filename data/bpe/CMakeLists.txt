target_sources(lathe_data PRIVATE added_tokens.cpp alphabet.cpp bpe_tokenizer.cpp characters.cpp learn_merges.cpp
               merges.cpp nfc.cpp pre_tokenizer.cpp read_json.cpp regex.cpp trainer.cpp word_cache.cpp word_index.cpp
               write_json.cpp)
target_link_libraries(lathe_data PRIVATE nlohmann_json::nlohmann_json PkgConfig::xxhash)

# Builds `source` with the library if it is there. Otherwise a tokenizer that needs it is refused by name.
function(lathe_tokenizer_library name package source purpose)
  pkg_check_modules(${name} QUIET IMPORTED_TARGET GLOBAL ${package})
  if(${name}_FOUND)
    target_link_libraries(lathe_data PRIVATE PkgConfig::${name})
    set_property(SOURCE ${source} TARGET_DIRECTORY lathe_data APPEND PROPERTY COMPILE_DEFINITIONS LATHE_WITH_${name})
  else()
    message(STATUS "${name} was not found: building without ${purpose}")
  endif()
endfunction()

lathe_tokenizer_library(PCRE2 libpcre2-8>=10.40 regex.cpp "tokenizers that have a Split pattern of their own")
lathe_tokenizer_library(ICU icu-uc nfc.cpp "tokenizers that normalize text, such as Qwen's")
