lathe_glob(sources . attention config hugging_face)
lathe_library(model ${sources})
target_link_libraries(lathe_model PUBLIC lathe::runtime PRIVATE nlohmann_json::nlohmann_json)
