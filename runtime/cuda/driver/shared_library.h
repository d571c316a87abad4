// Libraries that are loaded when first used.
#pragma once

#include <string>

namespace lathe::cuda {

// Loads lib<name>.so.<major> from the loader's search path, or else from the folders that the build found, and never
// unloads it. A missing file or symbol throws an InputError that says to install `package` (by default, CUDA).
class SharedLibrary {
 public:
  SharedLibrary(const std::string& name, int major, const std::string& package = "");
  void* find(const char* symbol) const;
  void* handle() const { return handle_; }  // as from dlopen
  // Loads a file from this library's folder, if it is there, so that a later dlopen of its bare name finds it.
  void preload_neighbour(const std::string& file) const;

 private:
  std::string file_;
  std::string package_;
  void* handle_;
};

// Declares, in a subclass, a member with the name and type of a library's function.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define LATHE_IMPORT(function) decltype(&::function) function = reinterpret_cast<decltype(function)>(find(#function))

template <class Functions>
const Functions& imported() {
  static const Functions functions;
  return functions;
}

}  // namespace lathe::cuda
