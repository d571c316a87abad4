// The self-test of each fast path.
#pragma once

#include <string>
#include <vector>

#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/device.h"

namespace lathe::cuda {

struct SelfTest {
  FastPath path;
  const char* name;
  // Computes a sample that reaches the path, through the device's ordinary interface.
  std::vector<Tensor> (*compute)(Device& gpu, const Variant& variant);
  std::vector<Variant> usual_variants;
  double tolerance;                                    // of the relative error
  std::string obstacle{};                              // why the path is turned off
  bool (*may_vary)(const Variant& variant) = nullptr;  // whether the user has let this variant's bits vary
};

std::vector<SelfTest> self_tests();

}  // namespace lathe::cuda
