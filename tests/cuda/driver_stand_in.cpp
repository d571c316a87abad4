#include "tests/cuda/driver_stand_in.h"

#include <cuda.h>

#include <utility>

namespace lathe {
namespace {

std::vector<std::string> loaded_kernels;

template <class Handle>
CUresult make(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&loaded_kernels);
  return CUDA_SUCCESS;
}

template <class Handle>
CUresult make_kernel(Handle* handle, const char* name) {
  loaded_kernels.emplace_back(name);
  return make(handle);
}

}  // namespace

std::vector<std::string> take_loaded_kernels() { return std::exchange(loaded_kernels, {}); }

}  // namespace lathe

using lathe::make;
using lathe::make_kernel;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
CUresult cuModuleLoadData(CUmodule* module, const void*) { return make(module); }
CUresult cuModuleLoadDataEx(CUmodule* module, const void*, unsigned, CUjit_option*, void**) { return make(module); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) { return make_kernel(function, name); }
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }
CUresult cuLibraryLoadData(CUlibrary* library, const void*, CUjit_option*, void**, unsigned, CUlibraryOption*, void**,
                           unsigned) {
  return make(library);
}
CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary, const char* name) { return make_kernel(kernel, name); }
CUresult cuLibraryUnload(CUlibrary) { return CUDA_SUCCESS; }
CUresult cuKernelGetFunction(CUfunction* function, CUkernel) { return make(function); }
CUresult cuKernelSetAttribute(CUfunction_attribute, int, CUkernel, CUdevice) { return CUDA_SUCCESS; }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
