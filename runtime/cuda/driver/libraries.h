// cuBLASLt, cuBLAS, cuSOLVER and cuDNN, each loaded when first used. Linking them would slow every start, and would
// stop a CUDA build from running on a machine without them.
#pragma once

#include <string>
#include <vector>

#include "runtime/device.h"

namespace lathe::cuda {

// Throws InputError if a library that every run needs is missing.
void check_required_libraries();

std::string blas_lt_version();

// Loads every library, and needs no GPU. A missing one's version starts with "not found". Empty without CUDA.
std::vector<Library> library_versions();

}  // namespace lathe::cuda
