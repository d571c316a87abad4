add_executable(minimal_train minimal_train.cpp)
target_link_libraries(minimal_train PRIVATE lathe::model lathe::optim)

add_library(lathe_example_rule STATIC)
lathe_portable_sources(lathe_example_rule balanced_rule.cpp lars_rule.cpp)
target_link_libraries(lathe_example_rule PUBLIC lathe::optim)
