add_executable(lathe_tokenize tokenize.cpp)
target_link_libraries(lathe_tokenize PRIVATE lathe::data OpenMP::OpenMP_CXX)
