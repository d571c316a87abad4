target_sources(lathe_model PRIVATE export.cpp family.cpp import.cpp json_file.cpp read_config.cpp tensor_names.cpp
               weight_files.cpp)
target_link_libraries(lathe_model PRIVATE nlohmann_json::nlohmann_json)
