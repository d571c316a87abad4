lathe_library(model block.cpp config.cpp cost.cpp generate.cpp layers.cpp moe.cpp objective.cpp rope_scaling.cpp
              transformer.cpp)
target_link_libraries(lathe_model PUBLIC lathe::runtime)
add_subdirectory(hugging_face)
