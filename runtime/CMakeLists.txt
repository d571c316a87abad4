lathe_library(runtime
  allocator.cpp device.cpp file.cpp gradcheck.cpp kernels.cpp local_store.cpp log.cpp loop_plan.cpp
  nan_check.cpp print.cpp profile.cpp registry.cpp safetensors.cpp shape.cpp tape.cpp tensor.cpp tensor_math.cpp
  text.cpp weights.cpp confine.cpp encoding.cpp file_lock.cpp json_limits.cpp json_string.cpp lines.cpp
  lease.cpp config/node.cpp config/section.cpp config/yaml.cpp config/yaml_write.cpp
  host/address_limit.cpp host/control_group.cpp host/for_each.cpp host/host_device.cpp host/lapack.cpp host/parallel.cpp
  host/team.cpp
  ops/activation.cpp ops/attention.cpp ops/block.cpp ops/embedding.cpp ops/experts.cpp ops/general.cpp
  ops/cached_attention.cpp ops/feed_forward.cpp ops/head_loss.cpp ops/linear.cpp ops/norm.cpp ops/rope.cpp
  ops/support.cpp
  reference/activation.cpp reference/attention.cpp reference/cross_entropy.cpp reference/embedding.cpp
  reference/matmul.cpp reference/mix.cpp reference/norm.cpp reference/reduce.cpp reference/rope.cpp)
lathe_portable_sources(lathe_runtime elementwise.cpp linalg.cpp ops/routing.cpp ops/softmax.cpp)

target_link_libraries(lathe_runtime
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json PkgConfig::yaml PkgConfig::xxhash PkgConfig::highway
          PkgConfig::lapacke PkgConfig::openblas Iconv::Iconv)

add_subdirectory(cpu)
add_subdirectory(cuda)
