target_sources(lathe_data PRIVATE added_tokens.cpp alphabet.cpp bpe_tokenizer.cpp characters.cpp learn_merges.cpp
               merges.cpp nfc.cpp pre_tokenizer.cpp read_json.cpp regex.cpp trainer.cpp word_cache.cpp word_index.cpp
               write_json.cpp)
target_link_libraries(lathe_data PRIVATE nlohmann_json::nlohmann_json PkgConfig::xxhash)
lathe_optional_library(lathe_data ONIGURUMA regex.cpp)
lathe_optional_library(lathe_data ICU nfc.cpp)
