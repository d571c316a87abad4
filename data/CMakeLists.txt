lathe_library(data config.cpp dataset.cpp loader.cpp paths.cpp token_file.cpp token_source.cpp tokenizer.cpp)
target_link_libraries(lathe_data PUBLIC lathe::runtime PRIVATE fmt::fmt Threads::Threads)
add_subdirectory(bpe)
