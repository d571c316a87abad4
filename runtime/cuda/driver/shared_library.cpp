#include "runtime/cuda/driver/shared_library.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <climits>
#include <sstream>

#include "runtime/base/require.h"
#include "runtime/cuda/driver/context.h"

namespace lathe::cuda {
namespace {

void* load_from(const std::string& folder, const std::string& file) {
  return dlopen(fmt::format("{}/{}", folder, file).c_str(), RTLD_NOW);
}

void* load(const std::string& file, const std::string& package) {
  if (void* handle = dlopen(file.c_str(), RTLD_NOW)) return handle;
  const std::string reason = dlerror();
  std::istringstream folders(LATHE_CUDA_LIBRARY_FOLDERS);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (void* handle = load_from(folder, file)) return handle;
  }
  reject("cannot load {} ({}); install {}, or add its folder to LD_LIBRARY_PATH", file, reason, package);
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& name, int major, const std::string& package)
    : file_(fmt::format("lib{}.so.{}", name, major)),
      package_(package.empty()
                   ? fmt::format("CUDA {} or a later {}.x", version_text(CUDART_VERSION), CUDART_VERSION / 1000)
                   : package),
      handle_(load(file_, package_)) {}

void* SharedLibrary::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) reject("{} has no {}; install {}", file_, symbol, package_);
  return address;
}

void SharedLibrary::preload_neighbour(const std::string& file) const {
  std::array<char, PATH_MAX> folder{};
  if (dlinfo(handle_, RTLD_DI_ORIGIN, folder.data()) == 0) load_from(folder.data(), file);
}

}  // namespace lathe::cuda
